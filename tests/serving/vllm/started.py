"""`probeline vllm` as a process of its own."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

import openai
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.serving.running import KEYS, Running

START_SECONDS = 900
# Chunks of 48 tokens and a cache of 16 blocks, so that short prompts are chunked, evicted and preempted.
TIGHT = "--max-num-batched-tokens 48 --max-num-seqs 16 --block-size 32 --num-gpu-blocks-override 16"
ENGINE = f"--dtype float32 --kv-cache-memory-bytes 16777216 --enable-prompt-tokens-details {TIGHT}".split()


class Started(Running):
    def __init__(self, folder, probe, flags, engine, **environment):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        super().__init__(f"http://127.0.0.1:{port}")
        self.probe, self.log, self.audit = probe, folder / "server.log", folder / "audit.jsonl"
        probe.save(folder / "zebra.probe")
        command = [sys.executable, "-m", "probeline", "vllm", folder / "zebra.probe", "--port", str(port)]
        command += ["--audit", self.audit, *flags, "--", *ENGINE, *engine]
        environment |= {**KEYS, "OMP_NUM_THREADS": "1"}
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
