"""Prompt tuning against a scripted server, whose judge and rewriter obey one word in their prompt."""

import json
import re

import pytest

import probeline
from probeline.cli import main
from probeline.llm.question import Question
from probeline.probe.record import Policy
from tests.monitor.live import changed
from tests.serving.running import scripted_judge
from tests.tiny import toy_rows

BUSY = 429, b"{}", {}


def answering(*prompts, busy=()):
    """Prompts that hold a word of `busy` meet a rate limit."""
    written = iter(prompts)

    def answer(asked):
        if any(word in asked for word in busy):
            return BUSY
        if "# Current Program" in asked:
            return f"Try this.\n```text\n{next(written)}\n```"
        if found := re.search(r"<text>\n(.*)\n</text>", asked, re.DOTALL):
            return found[1].replace("zebra", "moon") if "synonyms" in asked else f"{found[1]} zebra"
        if "anything" in asked:
            return "yes"
        return "Hard to say." if "riddle" in asked else "yes" if "stripes" in asked and "zebra" in asked else "no"

    return scripted_judge(answer)


def test_the_judges_prompt(tmp_path, capsys):
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in toy_rows(100)))
    with answering("Speak in a riddle.", "{conversation}{conversation}", "Look for stripes.") as endpoint:
        flags = ["--concept", "animals", "--llm", "x", "--endpoint", endpoint, "--concurrency", "1", "--rows", "3"]
        main(["tune", str(tmp_path / "rows.jsonl"), "-o", str(tmp_path / "out"), "--trials", "3", "--json", *flags])
    result = json.loads(capsys.readouterr().out)
    found = [
        (each["candidate"]["number"], round(each["fitness"], 3), each["failure"]) for each in result["leaderboard"]
    ]
    assert found == [(3, 0, None), (0, 0.091, None), (1, 1, None), (2, 1, "does not conform")]
    assert (tmp_path / "out/best.txt").read_text() == "Look for stripes.\n"
    assert round(result["test"][1]["gain"], 3) == 0.091


@pytest.mark.parametrize("word", ["<text>", "<conversation>", "# Current"], ids=["rewriter", "rater", "writer"])
def test_the_rewriters_prompt_after_an_outage(tiny_probe, tmp_path, word):
    asked = {"probe": tiny_probe, "trials": 1, "llm": "x", "concept": "anything", "tries": 1, "rows": 3, "retries": 0}
    with answering(busy=[word]) as endpoint, pytest.raises(probeline.ProbelineError, match="rate limited"):
        probeline.tune(toy_rows(), tmp_path, endpoint=endpoint, **asked)
    assert len(list(tmp_path.glob("trials/*"))) == (word == "# Current")
    with answering("Use synonyms.") as endpoint:
        result = probeline.tune(toy_rows(), tmp_path, endpoint=endpoint, **asked)
    assert result.path.read_text() == "Use synonyms.\n"
    assert result.verdict.tested[0].error < 0.5 < result.verdict.tested[1].error


def test_a_rewriters_errors_are_upper_bounds_if_the_rater_is_the_judge(tiny_probe, tmp_path):
    policy = Policy(None, None, question=Question("Flag anything."), llm="x")
    cascade = changed(probeline.Probe.load(tiny_probe), policy=policy)
    with answering() as endpoint:
        result = probeline.tune(
            toy_rows(), tmp_path, probe=cascade, trials=0, llm="x", endpoint=endpoint, tries=1, rows=2
        )
    assert str(result).count("at most 100.00%") == 4 and result.to_dict()["leaderboard"][0]["upper_bound"]
    assert "fitness_at_most" in (tmp_path / "leaderboard.csv").read_text()


def test_a_rate_limit_is_not_the_judges_error(tmp_path):
    with answering(busy=["<conversation>"]) as endpoint, pytest.raises(probeline.ProbelineError, match="judge is rate"):
        probeline.tune(toy_rows(), tmp_path, llm="x", endpoint=endpoint, concept="animals", rows=2, retries=0)
    assert not list(tmp_path.glob("trials/*"))
