"""`probeline vllm` as a process of its own."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import openai
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.serving.running import KEYS, Running, eventually

START_SECONDS = 900
# Chunks of 48 tokens and a cache of 16 blocks, so that short prompts are chunked, evicted and preempted.
TIGHT = "--max-num-batched-tokens 48 --max-num-seqs 16 --block-size 32 --num-gpu-blocks-override 16"
ENGINE = f"--dtype float32 --kv-cache-memory-bytes 16777216 --enable-prompt-tokens-details {TIGHT}".split()


class Started(Running):
    metrics_path = "/probeline/metrics"

    def __init__(self, folder, probes, flags, engine, base=ENGINE, **environment):
        """`probes` is one probe, or several by name."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        super().__init__(f"http://127.0.0.1:{port}", reload=self._hang_up)
        self.probes = probes if isinstance(probes, dict) else {"zebra": probes}
        self.probe = next(iter(self.probes.values()))
        self.log, self.audit = folder / "server.log", folder / "audit.jsonl"
        self.paths = {name: folder / f"{name}.probe" for name in self.probes}
        for name, probe in self.probes.items():
            probe.save(self.paths[name])
        command = [sys.executable, "-m", "probeline", "vllm", *self.paths.values(), "--port", str(port)]
        command += ["--audit", self.audit, *flags, "--", *base, *engine]
        environment = {**KEYS, "OMP_NUM_THREADS": "1", **environment}
        with self.log.open("w") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **environment})

    def wait(self):
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(openai.APIConnectionError):
                self.client.get(f"{self.url}/health", cast_to=str)
                return self
            time.sleep(0.5)
        raise AssertionError(f"vLLM did not start:\n{self.log.read_text()[-8000:]}")

    def terminate(self):
        self._process.terminate()

    def _hang_up(self):
        """Whether the server took the probes that are in its files now."""
        before = {outcome: self.metric("reloads_total", outcome=outcome) for outcome in ("ok", "failed")}
        self._process.send_signal(signal.SIGHUP)
        eventually(lambda: self.metric("reloads_total") > sum(before.values()))
        return self.metric("reloads_total", outcome="ok") > before["ok"]

    def exit_code(self):
        return self._process.wait(START_SECONDS)

    def has_ended(self):
        return self._process.poll() is not None

    def close(self):
        family = psutil.Process(self._process.pid).children(recursive=True) if self._process.poll() is None else []
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(30)
        self._process.kill()
        for left in psutil.wait_procs(family, 5)[1]:
            left.kill()

    def decision(self, name):
        return self.operator.get(f"{self.url}/probeline/decisions/{name}", cast_to=object)

    def engine_metric(self, name):
        families = text_string_to_metric_families(self.client.get(f"{self.url}/metrics", cast_to=str))
        return sum(each.value for family in families for each in family.samples if each.name == f"vllm:{name}")
