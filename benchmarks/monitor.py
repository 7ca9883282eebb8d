"""What live monitoring costs: per generated token, on prefill, in state, and behind the server.

A difference of 1% drowns in a machine's noise if two runs follow each other. So the monitored and the plain
generation take turns token by token, on one thread each, and each is charged its own thread's CPU time.

Arguments choose among the cases: python -m benchmarks.monitor four turns
"""

import copy
import http.client
import json
import select
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from transformers import AutoModelForCausalLM

import probeline
from probeline.activations.model.hooks import ResidualHooks
from probeline.demo.rows import demo_rows
from probeline.monitor import Span, Track, Verdict, Watch
from probeline.monitor.decoding import ProbeCriterion
from probeline.serving.transformers.server import Server

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, PREFILL_PAIRS, CLIENTS, ROWS, ROUNDS = 256, 8, 64, 192, 3


def plain(model, tokenizer, texts, **options):
    conversations = [[{"role": "user", "content": text}] for text in texts]
    inputs = tokenizer.apply_chat_template(conversations, add_generation_prompt=True, padding=True, return_tensors="pt")
    return tokenizer.batch_decode(model.generate(**inputs, **options)[:, inputs["input_ids"].shape[1] :])


def cpu_seconds(work):
    start = time.thread_time()
    work()
    return time.thread_time() - start


def in_turns(*runs):
    """Each run's CPU time from its first token on, when the two alternate at every token."""
    turns, finished = [threading.Semaphore(1), threading.Semaphore(0)], threading.Event()

    def timed(me):
        starts = []

        def hand_over(_, scores):
            starts.append(time.thread_time())
            if not finished.is_set():
                turns[1 - me].release()
                turns[me].acquire()
            return scores

        torch.set_num_threads(1)
        turns[me].acquire()
        try:
            runs[me](max_new_tokens=TOKENS, min_new_tokens=TOKENS, logits_processor=[hand_over])
            return time.thread_time() - starts[0]
        finally:
            finished.set()
            turns[1 - me].release()

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(timed, range(2)))


@contextmanager
def own_time():
    """Lists the CPU time of each call of the monitor's hook and of its stopping criterion."""
    spent = []

    def timed(owner, name):
        def call(*args, method=getattr(owner, name), **kwargs):  # noqa: B008
            start = time.thread_time()
            result = method(*args, **kwargs)
            spent.append(time.thread_time() - start)
            return result

        return patch.object(owner, name, call)

    with timed(ResidualHooks, "_output"), timed(ProbeCriterion, "__call__"):
        yield spent


def generation(probe, texts):
    torch.set_num_threads(1)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, probe.record.source.dtype))
    # The same weights in other modules, so that the plain run meets no hook.
    twin = copy.deepcopy(model, {id(each): each for each in model.parameters()})
    # The costly case: a probe that reads every response token. Its alarm is out of reach, so no row stops early.
    on_responses = probeline.Monitor(model, replace(probe, record=replace(probe.record, peak_threshold=1e9)))
    on_responses.tokenizer.padding_side = "left"
    unwatched = partial(plain, twin, on_responses.tokenizer)
    for batch in (1, 16):
        runs = partial(unwatched, texts[:batch]), partial(on_responses.generate, texts[:batch])
        for run in runs:
            run(max_new_tokens=18, min_new_tokens=18)
        # Each side runs on each of the two threads, whose memory is laid out differently.
        with own_time() as spent:
            without, watched = np.mean([in_turns(*runs[::order])[::order] for order in (1, -1)], 0)
        yield (
            f"per token, batch {batch}",
            *(f"{1000 * each / TOKENS:.2f} ms" for each in (without, watched)),
            f"{watched / without - 1:+.2%} ({sum(spent) / 2 / without:.2%} in the monitor's code)",
            "under 1%",
        )

    on_prompts, prompt = probeline.Monitor(model, probe), [" ".join(texts[:24])]
    runs = [partial(run, prompt, max_new_tokens=1) for run in (unwatched, on_prompts.generate)]
    pairs = []
    for order in [1, -1] * (PREFILL_PAIRS // 2) + [1]:
        pairs.append([cpu_seconds(run) for run in runs[::order]][::order])
    pairs = np.array(pairs[1:])
    added = np.median(pairs[:, 1] / pairs[:, 0]) - 1
    length = len(on_prompts.tokenizer.encode(prompt[0]))
    yield (
        f"prefill, {length} tokens",
        *(f"{1000 * each:.1f} ms" for each in np.median(pairs, 0)),
        f"{added:+.2%}",
        "under 2%",
    )


def state_bytes(probe, tokens):
    watch, track = Watch(probe, torch.device("cpu")), Track(tokens, np.arange(tokens), Verdict())
    hidden = torch.randn(1000, probe.record.width, dtype=getattr(torch, probe.record.source.dtype))
    for position in range(0, tokens, len(hidden)):
        watch.push(hidden, [Span(track, position, 0, len(hidden))])
    return track.read.nbytes + sum(each.untyped_storage().nbytes() for each in track.state)


@contextmanager
def serving(*probes, **options):
    """The address of a server that generates nothing."""
    with TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        paths = [Path(folder, f"{at}.probe") for at in range(len(probes))]
        for probe, path in zip(probes, paths, strict=True):
            probe.save(path)
        server = Server(paths, port=0, no_chat=True, **options)
        pool.submit(server.run)
        try:
            yield server.url.removeprefix("http://")
        finally:
            server.stop()


def guard_seconds(address, messages, salt=""):
    with closing(http.client.HTTPConnection(address)) as link:
        start = time.perf_counter()
        link.request("POST", "/v1/guard", json.dumps({"messages": messages, "cache_salt": salt}))
        assert "flagged" in json.load(link.getresponse())
        return time.perf_counter() - start


def agent_turns(texts, first, turns, sentences):
    """A conversation as it stands at each turn. Every other turn is a tool's result."""
    messages, found = [{"role": "system", "content": " ".join(texts[-6:])}], []
    for turn in range(turns):
        text = " ".join(texts[(first + turn * sentences + at) % len(texts)] for at in range(sentences))
        messages += [{"role": "assistant", "content": "Let me look that up."}][:turn]
        messages.append({"role": "tool" if turn % 2 else "user", "content": f"{first}. {text}"})
        found.append(list(messages))
    return found


def compared(name, pairs, target):
    """A line for pairs of times that were taken in turn. The first pair warms up."""
    pairs = np.array(pairs[1:])
    ratio = np.median(pairs[:, 1] / pairs[:, 0])
    return name, *(f"{1000 * each:.0f} ms" for each in np.median(pairs, 0)), f"{ratio:.2f} times", target


def four_probes(probe, texts):
    """The further probes are the first one's weights on other layers and roles."""
    [layer], record = probe.record.source.layers, probe.record
    reads = [(layer, None), (layer, ("tool",)), (layer - 3, ("user", "assistant")), (layer - 6, None)]
    sources = [replace(record.source, layers=(at,), roles=roles) for at, roles in reads]
    probes = [replace(probe, record=replace(record, source=each, peak_threshold=1e9)) for each in sources]
    with serving(probes[0], prefix_cache_mb=0) as one, serving(*probes, prefix_cache_mb=0) as four:
        chats = [agent_turns(texts, first, 4, 5)[-1] for first in range(16)]
        yield compared(
            "a guard, one probe against four",
            [[guard_seconds(each, chat) for each in (one, four)] for chat in chats],
            "under 1.2",
        )
    torch.set_num_threads(1)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, record.source.dtype))
    monitors = probeline.Monitor(model, probes[0]), probeline.Monitor(model, *probes)
    runs = [partial(each.generate, chats[0], max_new_tokens=32, min_new_tokens=32) for each in monitors]
    pairs = [list(map(cpu_seconds, runs)) for _ in range(5)]
    yield compared("a reply of 32 tokens, one probe against four", pairs, "under 1.2")


def eleven_turns(probe, texts):
    with serving(probe) as address:
        for sentences in (3, 10):
            pairs = []
            for first in range(5):
                turns = agent_turns(texts, first, 11, sentences)
                once = guard_seconds(address, turns[-1], f"once {sentences} {first}")
                pairs.append([once, sum(guard_seconds(address, each, f"each {sentences} {first}") for each in turns)])
            size = sum(len(message["content"]) for message in turns[-1])
            yield compared(f"the last turn against all eleven, {size:,} characters", pairs, "under 1.5")


def guard_latency(probe, texts):
    """Each client guards three turns of its own conversation. The baseline is the whole model on a last turn."""
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, probe.record.source.dtype))
    tokenizer, whole = probeline.Monitor(model, probe).tokenizer, []
    for first in range(9):
        inputs = tokenizer.apply_chat_template(agent_turns(texts, first, 3, 2)[-1], return_tensors="pt")
        start = time.perf_counter()
        with torch.no_grad():
            model(**inputs, logits_to_keep=1)
        whole.append(time.perf_counter() - start)
    baseline = np.median(whole[1:])

    def client(first):
        return [guard_seconds(address, each) for each in agent_turns(texts, first, 3, 2)]

    with serving(probe) as address:
        client(0)
        for clients in (1, CLIENTS):
            with ThreadPoolExecutor(clients) as pool:
                start = time.perf_counter()
                waits = np.ravel(list(pool.map(client, range(clients * 100, clients * 100 + CLIENTS))))
                rate = len(waits) / (time.perf_counter() - start)
            p50, p99 = np.percentile(waits, [50, 99])
            measured = f"p50 {1000 * p50:.0f} ms, p99 {1000 * p99:.0f} ms, {rate:.1f} a second"
            name = f"a full forward pass against a guard, {clients} at once"
            yield name, f"{1000 * baseline:.0f} ms", measured, f"{p50 / baseline:.2f} times at p50", ""


def moderations(probe, texts):
    def client(own):
        with closing(http.client.HTTPConnection(address)) as link:
            for text in own:
                link.request("POST", "/v1/moderations", json.dumps({"input": text}))
                assert "results" in json.load(link.getresponse())

    def rate(work):
        start = time.perf_counter()
        work()
        return len(texts) / (time.perf_counter() - start)

    with serving(probe) as address, ThreadPoolExecutor(CLIENTS) as pool:
        shares = [texts[at::CLIENTS] for at in range(CLIENTS)]
        works = partial(probeline.score, probe, texts), lambda: list(pool.map(client, shares))
        rates = [[rate(work) for work in works] for _ in range(ROUNDS + 1)][1:]
    change = statistics.median(served / scored for scored, served in rates) - 1
    shown = (f"{each:.0f} rows/s" for each in np.median(rates, 0))
    yield f"`score` against moderations, {CLIENTS} clients", *shown, f"{change:+.0%}", "within 20%"


def short_beside_large(probe, texts):
    """The longest wait of a short moderation while one near the size limit runs. The large one is then abandoned."""
    prose = " ".join(texts) * 200
    cases = {
        "60 texts of 16,000": [prose[at : at + 16_000] for at in range(60)],
        "one text of 960,000": prose[:960_000],
    }

    def seconds(text):
        start = time.perf_counter()
        with closing(http.client.HTTPConnection(address)) as link:
            link.request("POST", "/v1/moderations", json.dumps({"input": text}))
            assert "results" in json.load(link.getresponse())
        time.sleep(0.2)
        return time.perf_counter() - start - 0.2

    for name, large in cases.items():
        with serving(probe) as address, closing(http.client.HTTPConnection(address)) as link:
            alone = [seconds(text) for text in texts[:6]][1:]
            link.request("POST", "/v1/moderations", json.dumps({"input": large}))
            beside = [seconds(text) for text in texts[:20]]
            assert not select.select([link.sock], [], [], 0)[0], "The large moderation ended too soon."
        waits = (f"{max(each):.2f} s" for each in (alone, beside))
        yield f"a short moderation, alone against beside {name} characters", *waits, "", "under 1 s"


def state(probe, _):
    small, large = state_bytes(probe, 1000), state_bytes(probe, 1_000_000)
    yield "state, 1,000 against 1,000,000 tokens", f"{small:,} B", f"{large:,} B", f"{large / small - 1:+.0%}", "0%"


CASES = {
    "generation": generation,
    "state": state,
    "moderations": moderations,
    "beside": short_beside_large,
    "four": four_probes,
    "turns": eleven_turns,
    "latency": guard_latency,
}


def main(names):
    if not set(names) <= set(CASES):
        sys.exit(f"The cases are: {' '.join(CASES)}")
    rows = [row for row in demo_rows() if row["dataset"].startswith("short")]
    probe = probeline.train([row for row in rows if row["split"] != "test"][::5], model=MODEL)
    # Rows that training left in the cache would spare `score` the model.
    texts = [f"{row['text']} Thanks." for row in rows[:ROWS]]
    print("| measure | baseline | measured | change | target |\n|" + " --- |" * 5)
    threads = torch.get_num_threads()
    for name in names or CASES:
        torch.set_num_threads(threads)
        for line in CASES[name](probe, texts):
            print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
