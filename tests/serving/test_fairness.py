"""Large requests beside small ones. Passes are paused or counted, so that no test depends on a time."""

import gc
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

from probeline.activations.model.resumable import ResumableModel
from probeline.serving.batcher import Batcher
from tests.monitor.live import random_probe
from tests.serving.running import BOAT, ask, eventually, running, said
from tests.tiny import make_model

LONG = 1100


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fairness")
    random_probe(make_model(folder / "model", max_position_embeddings=2048)).save(folder / "p")
    with running(folder / "p") as server:
        yield server


@pytest.fixture
def paused(monkeypatch):
    """Passes over more than `LONG` tokens stop inside their first block until `go` is set."""
    go, passes, forward = threading.Event(), [], LlamaDecoderLayer.forward

    def pausing(block, hidden, *args, **kwargs):
        if hidden.shape[1] > LONG and block.self_attn.layer_idx == 0:
            passes.append(hidden.shape[1])
            go.wait(120)
        return forward(block, hidden, *args, **kwargs)

    monkeypatch.setattr(LlamaDecoderLayer, "forward", pausing)
    with ThreadPoolExecutor(16) as pool:
        yield go, passes, pool
        go.set()


def moderate(server, given):
    return server.client.moderations.create(input=given, timeout=60).results


@pytest.mark.parametrize(
    "large", [["boat " * 1990 + str(at) for at in range(6)], "boat " * 12_000], ids=["many", "one"]
)
def test_short_work_ends_while_a_large_moderation_is_inside_a_pass(served, paused, large):
    go, passes, pool = paused
    slow = pool.submit(moderate, served, large)
    eventually(lambda: passes)
    assert len(moderate(served, [BOAT, "boat " * 500])) == 2
    assert said(served.client, BOAT)[1] == "length"
    assert not slow.done()
    go.set()
    assert slow.result()


def test_long_prompts_are_read_in_turn_and_hold_up_no_short_work(served, paused):
    go, passes, pool = paused
    slow = []
    for count in range(1, 11):
        slow.append(pool.submit(said, served.client, "boat " * 1500))
        eventually(lambda count=count: served.metric("requests_under_way", route="chat") == count)
    eventually(lambda: passes)
    assert moderate(served, BOAT) and said(served.client, BOAT)[1] == "length"
    assert len(passes) == 1
    go.set()
    assert len({each.result() for each in slow}) == 1


def test_a_short_guard_waits_for_no_new_turn_of_a_long_conversation(served, monkeypatch):
    go, resumed, resume = threading.Event(), [], ResumableModel.resume

    def pausing(model, past, start, *args):
        if start > LONG:
            resumed.append(start)
            go.wait(120)
        return resume(model, past, start, *args)

    monkeypatch.setattr(ResumableModel, "resume", pausing)
    long = [{"role": "user", "content": "boat " * 1700}, {"role": "tool", "content": "moon " * 200}]
    served.guard(long[:1])
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(served.guard, long)
        eventually(lambda: resumed)
        assert served.guard([{"role": "user", "content": BOAT}]) and moderate(served, BOAT)
        assert not slow.done()
        go.set()


def test_requests_take_turns_with_their_jobs_and_with_pieces_of_one_job():
    go, order = threading.Event(), []

    def work(jobs):
        [job] = jobs
        order.append(job.item.pop(0))
        go.wait(60)
        if not job.item:
            job.finish(None)

    batcher = Batcher(work)
    jobs = [batcher.submit(["a1", "a2", "a3"], "a")]
    eventually(lambda: order)
    jobs += [batcher.submit([name], name[0]) for name in ("a4", "b1", "b2", "b3", "c1")]
    batcher.submit(["d1"], "d").cancel()
    go.set()
    for job in jobs:
        job.result(60)
    batcher.close()
    assert order == ["a1", "b1", "c1", "a2", "b2", "a3", "b3", "a4"]


def test_refused_chats_are_freed_without_a_garbage_collection(served):
    def held_after(count):
        for _ in range(count):
            with pytest.raises(openai.BadRequestError, match="fit with the reply"):
                ask(served.client, "a" + "\n" * 40_000 + "b")
        package = tracemalloc.Filter(True, "*/probeline/*")
        return sum(each.size for each in tracemalloc.take_snapshot().filter_traces([package]).traces)

    gc.disable()
    tracemalloc.start()
    try:
        before = held_after(2)
        assert held_after(8) - before < 100_000
    finally:
        tracemalloc.stop()
        gc.enable()
