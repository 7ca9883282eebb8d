"""What the probe costs inside vLLM: per generated token, and on prefill. Run it with `make bench-vllm`.

A plain engine and a monitored one, both compiled, take turns step by step on one core. Two processes can differ by a
percent or so through their memory's layout alone, so the time inside the probe's own code is given too. The HTTP
server is not included.
"""

import argparse
import multiprocessing
import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, PROMPT, LONG_PROMPT, PREFILLS = 256, 32, 512, 6
NEVER = 1e9
engine, spent, loaded = None, Counter(), []


def time_own_code(subclass, *names):
    """Count the time in these methods of `subclass`, less that in the methods which they override."""

    def timed(method, sign):
        @wraps(method)
        def call(*args, **kwargs):
            start = time.thread_time()
            result = method(*args, **kwargs)
            spent["probe"] += sign * (time.thread_time() - start)
            return result

        return call

    for name in names:
        for owner, sign in ((subclass, 1), (subclass.__base__, -1)):
            setattr(owner, name, timed(getattr(owner, name), sign))


def start(folder, dtype, more):
    global engine
    os.dup2(2, 1)
    from vllm import EngineArgs, LLMEngine
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    if "--worker-cls" in more:
        from probeline.serving.vllm.scheduler import ProbeScheduler
        from probeline.serving.vllm.worker import ProbeWorker

        time_own_code(ProbeWorker, "execute_model", "sample_tokens")
        time_own_code(ProbeScheduler, "update_from_output")
    flags = f"--dtype {dtype} --max-model-len 1024 --max-num-seqs 16 --max-num-batched-tokens {LONG_PROMPT}".split()
    flags += ["--model", folder, "--kv-cache-memory-bytes", str(1 << 29), *more]
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    engine = LLMEngine.from_engine_args(EngineArgs.from_cli_args(parser.parse_args(flags)))


def load(paths):
    for path in paths:
        [error] = engine.collective_rpc("load_probe", args=(path, path, repr(NEVER)))
        assert error is None, error
    loaded.extend(paths)


def add(prompts, tokens):
    from vllm import SamplingParams

    from probeline.monitor.release import ProbeMode
    from probeline.serving.vllm.protocol import KEY, ProbeArgs, ReplyArgs

    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    for at, prompt in enumerate(prompts):
        read = np.arange(1, len(prompt), dtype=np.int32).tobytes()
        modes = [ProbeMode(reads_response=tokens > 1, shadow=False)] * len(loaded)
        args = ProbeArgs(probes=loaded, reply=ReplyArgs(read=[read] * len(loaded), modes=modes, reasoning=None))
        sampling = SamplingParams(max_tokens=tokens, ignore_eos=True, temperature=0, extra_args={KEY: args})
        engine.add_request(str(at), {"type": "token", "prompt_token_ids": prompt}, sampling)


def step():
    """CPU seconds in all and in the probe, or None if there is no work."""
    if not engine.has_unfinished_requests():
        return None
    spent.clear()
    before = time.thread_time()
    results = engine.step()
    after = time.thread_time()
    assert all(each.outputs[0].finish_reason in (None, "length") for each in results)
    return after - before, spent["probe"]


def in_turns(pools, prompts, tokens):
    """`[steps, 2]` seconds for each engine. The monitored one makes a further step, to read its last token."""
    for pool in pools:
        pool.submit(add, prompts.tolist(), tokens).result()
    steps = [[], []]
    while any(found := [pool.submit(step).result() for pool in pools]):
        for own, each in zip(steps, found, strict=True):
            own += [each] if each else []
    return [np.array(each) for each in steps]


def line(name, plain, watched, own):
    times = (f"{1000 * each:.2f} ms" for each in (plain, watched))
    return name, *times, f"{watched / plain - 1:+.2%}", f"{own / plain:.2%}", "under 2%"


def measures(pools, eight):
    rng = np.random.default_rng(0)

    def fresh(rows, length):
        return rng.integers(100, 300, (rows, length))

    for batch in (16,) if eight else (1, 16):
        in_turns(pools, fresh(batch, PROMPT), 18)
        plain, watched = (each[1:].sum(0) / TOKENS for each in in_turns(pools, fresh(batch, PROMPT), TOKENS + 1))
        yield line(f"per step, batch {batch}" + ", eight probes" * eight, plain[0], *watched)
    if eight:
        return
    pairs = [in_turns(pools, fresh(1, LONG_PROMPT), 1) for _ in range(PREFILLS + 1)][1:]
    plain, watched = np.median([[each.sum(0) for each in pair] for pair in pairs], 0)
    yield line(f"prefill, {LONG_PROMPT} tokens", plain[0], *watched)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--probe", help="a probe file, in place of one trained here with the default recipe")
    parser.add_argument(
        "--eight", action="store_true", help="only a step at batch 16, with eight probes on four layers"
    )
    parser.add_argument("--eager", action="store_true", help="compile neither engine")
    parser.add_argument("--download", action="store_true", help="fetch the model, and stop")
    args = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_LOGGING_LEVEL="ERROR")
    os.environ.update(VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1", VLLM_USE_V2_MODEL_RUNNER="0")

    from dataclasses import replace

    import probeline
    from benchmarks.common import table
    from probeline.activations.model.model_files import locate
    from probeline.deferral.decide import DeferralConfig
    from probeline.demo.rows import demo_rows
    from probeline.llm.config import LLMConfig
    from probeline.probe.probe import CPU
    from probeline.serving.probes import ServedProbe
    from probeline.serving.vllm.launch import engine_flags

    if args.download:
        locate(MODEL, None)
        return
    rows = [row for row in demo_rows() if row["dataset"].startswith("short") and row["split"] != "test"]
    probe = probeline.Probe.load(args.probe) if args.probe else probeline.train(rows[::10], model=MODEL)
    # The costly case: a probe that reads every response token. Its alarm is out of reach, so no row stops early.
    probe = replace(probe, record=replace(probe.record, peak_threshold=NEVER))
    source, spawn = probe.record.source, multiprocessing.get_context("spawn")
    folder = str(locate(source.model, source.revision)[0])
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(1, spawn) as a, ProcessPoolExecutor(1, spawn) as b:
        paths, served = [str(Path(scratch, f"{at}.probe")) for at in range(8 if args.eight else 1)], []
        for at, path in enumerate(paths):
            # What a probe costs does not depend on its weights, so copies stand in for probes of other layers.
            own = replace(source, layers=tuple(layer - at % 4 for layer in source.layers))
            (copy := replace(probe, record=replace(probe.record, source=own))).save(path)
            served.append(ServedProbe(path, copy, CPU, shadow=False, llm=LLMConfig(), deferral=DeferralConfig()))
        flags = [], engine_flags(served)
        starts = [
            pool.submit(start, folder, source.dtype, more + ["--enforce-eager"] * args.eager)
            for pool, more in zip((a, b), flags, strict=True)
        ]
        for each in starts:
            each.result()
        b.submit(load, paths).result()
        head = "measure", "plain", "monitored", "change", "in the probe's code", "target"
        table("Inside vLLM", head, measures((a, b), args.eight))


if __name__ == "__main__":
    main()
