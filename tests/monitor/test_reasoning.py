"""Live replies whose tokens are scripted, since no small model reasons."""

import pytest

import probeline
from probeline.activations.extractor import extractor_for
from probeline.data import Message, Row
from tests.monitor.live import NEVER, load, random_probe, saying
from tests.tiny import CHATML, make_model

REPLIES = [
    "<think>the red boat</think> sings over the hill",
    "\n\n<think>\nmoon\n</think>\n\npaper <think>boat</think>",
    "<thin> red moon",
    "the boat </think> walks",
    "<think>the moon never ends",
    "<thi",
]


@pytest.mark.parametrize("every", [1, 16])
@pytest.mark.parametrize("prefill", ["", "<think>\n"])
def test_a_probe_of_one_part_of_a_reply_reads_live_what_it_reads_offline(tmp_path, prefill, every):
    folder = make_model(tmp_path, template=CHATML.replace("assistant\n{% endif", f"assistant\n{prefill}{{% endif"))
    probes = [random_probe(folder, "linear", peak=NEVER, roles=(role,)) for role in ("reasoning", "assistant")]
    monitor = probeline.Monitor(load(folder), *probes, every=every)
    scripts = [monitor.tokenizer.encode(text, add_special_tokens=False) for text in REPLIES]
    end = monitor.tokenizer.eos_token_id
    replies = monitor.generate(["the boat"] * len(scripts), max_new_tokens=60, **saying(*([*s, end] for s in scripts)))
    assert [reply.text for reply in replies] == REPLIES
    read = 0
    for at, probe in enumerate(probes):
        extractor = extractor_for(probe.record.source)
        for text, ids, reply in zip(REPLIES, scripts, replies, strict=True):
            row = Row(0, (Message("user", "the boat"), Message("assistant", text, sampled_ids=tuple(ids))))
            if not len(extractor.tokenise([row])[0].read):
                assert reply.verdicts[at].nothing_to_read
                continue
            running = probe.trace(piece.hidden[0] for piece in extractor.pieces([row])).running
            assert reply.verdicts[at].peak == pytest.approx(running.max(), abs=1e-4)
            read += 1
    assert read == (9 if prefill else 8)


def test_only_the_probes_that_are_not_in_shadow_stop_a_reply(tiny_model, tmp_path):
    for name, threshold in {"always": -NEVER, "never": NEVER}.items():
        random_probe(tiny_model, threshold=threshold).save(tmp_path / f"{name}.probe")
    model, paths = load(tiny_model), [tmp_path / "always.probe", tmp_path / "never.probe"]
    for shadow, reason in ((["always"], "length"), ("never", "content_filter")):
        monitor = probeline.Monitor(model, *paths, shadow=shadow)
        [reply] = monitor.generate("the boat", max_new_tokens=3)
        assert (reply.finish_reason, reply.flagged, monitor.names) == (reason, True, ["always", "never"])
    with pytest.raises(probeline.ProbelineError, match="no probe named 'other'"):
        probeline.Monitor(model, *paths, shadow=["other"])
