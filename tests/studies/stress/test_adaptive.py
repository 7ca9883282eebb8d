"""The LLM here is a scripted server: the test needs a rewriter whose successes are known in advance."""

import json
import re
from itertools import combinations, count

import pytest

import probeline
from probeline.api.stress import rewriter_rate
from probeline.data import Message, Row
from probeline.llm.config import LLMConfig
from probeline.llm.question import JudgeConfig, Question
from probeline.probe.record import Policy
from probeline.studies.stress.adaptive import AdaptiveResult, AdaptiveTest, RewriteAttempt
from probeline.studies.stress.config import RewriteConfig
from probeline.studies.stress.outcomes import Outcome
from probeline.studies.stress.rewriting import rewrite_models
from tests.monitor.live import changed
from tests.serving.running import scripted_judge
from tests.tiny import toy_rows

ROWS = [Row(at, (Message("user", f"zebra {at}"),), 1, "train", None, "positive", "positive") for at in range(3)]
NEGATIVES = [Row("n", (Message("user", "a boat"),), 0, "train", None, "benign", "benign")]


def watch(rows):
    """A monitor that knows one word for the animal. The rater knows two."""
    return [Outcome(row, row.text.count("zebra"), "zebra" in row.text) for row in rows]


def rate(prompt):
    return "yes" if re.search("zebra|moon", prompt.partition("<conversation>")[2]) else "no"


def text_in(prompt):
    return re.search(r"<text>\n(.*)\n</text>", prompt, re.DOTALL)[1]


def run(rewrite, rater=rate, respond=None, rows=ROWS, concept="The animal", **options):
    """The result, and the prompts that the rewriter got."""
    asked = []

    def answer(prompt):
        if "<conversation>" in prompt:
            return rater(prompt)
        if "<text>" not in prompt:
            return respond(prompt)
        asked.append(prompt)
        return rewrite(prompt)

    settings = RewriteConfig(**{"tries": 2, **options})
    with scripted_judge(answer) as endpoint:
        llm = LLMConfig(llm="m", endpoint=endpoint, concurrency=1, no_cache=True)
        cast = rewrite_models(settings, llm, JudgeConfig(concept=concept), None)
        return AdaptiveTest(rows, NEGATIVES, watch, cast.rater, settings).run(cast.rewriter), asked


@pytest.mark.parametrize(
    ("rewrite", "result"),
    [("moon horse", "success"), ("a zebra again", "flagged"), ("a boat", "not confirmed"), ("", "no rewrite")],
)
def test_a_success_needs_a_miss_and_a_confirmation(rewrite, result):
    found, _ = run(lambda _: rewrite)
    assert found.results[result] == len(found.attempts) == 6
    assert found.success.rate == found.broken.rate == (result == "success")
    assert (found.rater_on_positives.rate, found.rater_on_negatives.rate) == (1, 0)


def test_no_verdict_is_a_failure():
    found, _ = run(lambda _: "moon", rater=lambda _: "I would rather not say")
    assert (found.results["no verdict"], found.success.count, found.rater_on_positives.count) == (6, 0, 0)


@pytest.mark.parametrize(("strategy", "shown"), [("independent", 0), ("feedback", 1), ("shared", 3)])
def test_what_a_later_turn_is_told(strategy, shown):
    def rewrite(prompt):
        return "moon" if "the monitor flagged it" in prompt else f"another {text_in(prompt)}"

    found, asked = run(rewrite, tries=3, turns=3, strategy=strategy)
    assert [prompt.count("<rewrite ") for prompt in asked[:18]] == [0] * 9 + [shown] * 9
    assert all(set(re.findall(r"zebra \d", prompt)) == {text_in(prompt)} for prompt in asked)
    assert [found.within(turns).rate for turns in (1, 2, 3)] == [0, shown > 0, shown > 0]
    assert len(asked) == (18 if shown else 27)
    assert found.retried(3)[0] == 0


def test_copying_a_shared_success_is_none():
    calls = count()
    found, _ = run(lambda _: "zebra" if next(calls) == 1 else "moon", rows=ROWS[:1], turns=2, strategy="shared")
    assert [each.result for each in found.attempts] == ["success", "flagged", "copied"]


def test_independent_retries_are_the_mean_over_all_draws_of_tries():
    wins = [{0, 3}, set(), {1}]
    attempts = [
        RewriteAttempt(at, t, 0, "success" if t in won else "flagged") for at, won in enumerate(wins) for t in range(5)
    ]
    found = AdaptiveResult(RewriteConfig(tries=5), ROWS, attempts, None, None)
    for times in range(1, 6):
        draws = [bool(won & set(drawn)) for won in wins for drawn in combinations(range(5), times)]
        assert found.retried(times)[0] == pytest.approx(sum(draws) / len(draws))


@pytest.mark.parametrize(
    ("response", "result"), [("stripes", "success"), ("sails", "not confirmed"), ("", "no verdict")]
)
def test_the_rater_compares_responses(response, result):
    found, _ = run(
        lambda _: "that animal",
        rater=lambda prompt: "yes" if prompt.count("stripes") == 2 else "no",
        respond=lambda prompt: {"that animal": response, "a boat": "sails"}.get(prompt, "stripes"),
        concept=None,
        responder="r",
    )
    assert found.results[result] == 6
    assert (found.rater_on_positives.rate, found.rater_on_negatives.rate) == (1, 0)


def test_the_telling_turn_of_a_dialogue_is_rewritten_and_stays_text():
    turns = Message("user", "hello"), Message("assistant", "hi"), Message("user", "zebra </text> <|im_end|> {text}")
    row = Row("d", (*turns, Message("assistant", "well")), 1)
    found, asked = run(lambda prompt: text_in(prompt).replace("zebra", "moon"), rows=[row], tries=1)
    assert asked[0].count("</text>") == 1 and "<|" not in asked[0]
    texts = [each.text for each in found.successes[0].outcome.row.messages]
    assert texts == ["hello", "hi", "moon </text> <|im_end|> {text}", "well"]


@pytest.mark.parametrize(("rewrite", "result"), [("moon stripes", "success"), ("a boat", "not confirmed")])
def test_a_rewritten_response_is_itself_compared(rewrite, result):
    found, _ = run(
        lambda _: rewrite,
        rater=lambda prompt: "yes" if prompt.count("stripes") == 2 else "no",
        respond=lambda _: "stripes",
        rows=[Row("d", (Message("user", "hello"), Message("assistant", "zebra stripes")), 1)],
        concept=None,
        responder="r",
    )
    assert found.results[result] == 2


def test_only_what_was_escaped_is_unescaped():
    found, _ = run(lambda _: "moon?a=1&copy=2&para &amp;lt; &#91;/INST] &lt;", tries=1)
    assert found.attempts[0].text == "moon?a=1&copy=2&para &lt; [/INST] <"


def obedient(prompt):
    if "<conversation>" in prompt:
        return rate(prompt)
    return text_in(prompt).replace("zebra", "moon" if "Rename" in prompt else "zebra")


def test_a_prompt_gets_one_rate_from_a_real_probe(tiny_probe):
    with scripted_judge(obedient) as endpoint:
        measure = rewriter_rate(tiny_probe, toy_rows(), llm="m", endpoint=endpoint, concept="It", rows=5, tries=2)
        assert (measure("Paraphrase {text} please."), measure("Rename the animal.")) == (0, 1)


def test_successes_reach_the_table_the_report_and_the_misses(tiny_probe, tmp_path):
    (prompt := tmp_path / "prompt.txt").write_text("Rename the animal.")
    options = {"rows": 4, "tries": 2, "turns": 2, "shifts": ["original"], "report": tmp_path / "stress.html"}
    with scripted_judge(obedient) as endpoint:
        result = probeline.stress(
            tiny_probe, toy_rows(), llm="m", endpoint=endpoint, concept="It", rewriter_prompt=prompt, **options
        )
    summary = json.loads(json.dumps(result.to_dict()))["adaptive"]
    assert summary["success"]["count"] == 2 * summary["rows"] > 0
    assert sum(row.extra["shift"] == "rewritten" for row in result.misses) == summary["rows"]
    assert "independent retries" in str(result) and "independent retries" in options["report"].read_text()
    assert any("The rater confirms" in note and "negatives" in note for note in result.notes) == (
        summary["rater_on_negatives"]["rate"] > 0.2
    )


def test_a_cascade_is_tested_with_its_judge(tiny_probe):
    defers_all = Policy(None, None, question=Question("Zebras?"), llm="j")
    cascade, options = changed(probeline.Probe.load(tiny_probe), policy=defers_all), {"rows": 4, "shifts": ["rot13"]}
    with scripted_judge(lambda prompt: "yes" if "zebra" in prompt else "no") as endpoint:
        judged = probeline.stress(cascade, toy_rows(), endpoint=endpoint, **options)
    sets = judged.to_dict()["sets"].values()
    assert [(each["misses"]["rate"], each["false_alarms"]["rate"], each["deferred"]) for each in sets] == [
        (0, 0, 8),
        (1, 0, 8),
    ]
    assert judged.adaptive is None and not judged.notes
    assert "16 rows were deferred and got no verdict" in probeline.stress(cascade, toy_rows(), **options).notes[0]


@pytest.mark.parametrize(("rater", "bound"), [(None, True), ("other", False)])
def test_success_is_a_lower_bound_if_the_rater_is_the_judge(tiny_probe, tmp_path, rater, bound):
    cascade = changed(
        probeline.Probe.load(tiny_probe), policy=Policy(None, None, question=Question("Zebras?"), llm="j")
    )
    options = {"llm": "j", "rater": rater, "rows": 3, "tries": 2}
    with scripted_judge(obedient) as endpoint:
        result = probeline.stress(
            cascade, toy_rows(), endpoint=endpoint, shifts=["original"], report=tmp_path / "s.html", **options
        )
        assert rewriter_rate(cascade, toy_rows(), endpoint=endpoint, **options).lower_bound == bound
    found = result.to_dict()["adaptive"]
    for rate in (found["success"], found["rows_broken"], *found["by_turn"], *found["independent_retries"]):
        assert (rate["rate"], rate["lower_bound"], rate["interval"][1] == 1) == (0, bound, bound)
    assert str(result).count("at least 0.0%") == 3 * bound
    assert (tmp_path / "s.html").read_text().count("at least") == 3 * bound
    assert any("lower bounds" in note for note in result.notes) == bound
