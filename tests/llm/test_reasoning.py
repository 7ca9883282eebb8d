"""Replies come from a scripted server, in the forms in which servers leave a model's reasoning."""

import json
import math

import pytest

import probeline
from tests.llm.scripted import completion, scripted
from tests.tiny import toy_rows

FORMS = {
    "closing tag alone": "{thought}\n</think>\n\n{answer}",
    "thinking": "<thinking>{thought}</thinking>{answer}",
    "after a preamble": "Let me see.\n<Reasoning>\n{thought}\n</Reasoning>\n{answer}",
    "two blocks": "<think>{thought}</think><think>{thought}</think>{answer}",
    "brackets": "[THINK]{thought}[/THINK]{answer}",
    "triangles": "◁think▷{thought}◁/think▷{answer}",
    "wrapped answer": "<seed:think>{thought}</seed:think><answer>{answer}</answer>",
    "harmony": "<|channel|>analysis<|message|>{thought}<|end|><|start|>assistant<|channel|>final<|message|>{answer}"
    "<|return|>",
    "harmony without control tokens": "analysis{thought}assistantfinal{answer}",
    "parts": None,
}
THOUGHT = "Perhaps.\nno\nOr not."


def reply(form, answer):
    if FORMS[form]:
        return FORMS[form].format(thought=THOUGHT, answer=answer)
    thoughts = [{"type": "thinking", "thinking": [{"text": THOUGHT}]}, {"type": "reasoning", "text": THOUGHT}]
    return completion([*thoughts, {"type": "text", "text": answer[:2]}, {"type": "text", "text": answer[2:]}])


def llm(server):
    return {"llm": "m", "endpoint": server.url, "no_cache": True, "concept": "zebras"}


def judged(body):
    with scripted(lambda _: body) as server:
        return probeline.judge(["a zebra"], **llm(server))[0]


@pytest.mark.parametrize("form", FORMS)
def test_the_verdict_and_the_marks_follow_the_reasoning(form):
    assert judged(reply(form, "yes")).judge == judged(reply(form, '{"answer": "yes"}')).judge == 1
    with scripted(lambda _: reply(form, '{"sentences": ["A zebra."]}')) as server:
        (mark,) = probeline.mark(["Hello. A zebra."], **llm(server)).rows[0].marks
    assert (mark.start, mark.end) == (7, 15)


@pytest.mark.parametrize(
    "body",
    [
        "<thinking>\nno",
        "Let me see.\n<think>\nno",
        "[THINK]\nno",
        "<|channel|>analysis<|message|>Perhaps.\nno",
        "analysisWe must decide.\nno",
        "no\n</think>",
        completion([{"type": "reasoning", "text": "no"}]),
        completion(None, reasoning_content="no"),
    ],
)
def test_reasoning_alone_is_no_verdict(body):
    assert judged(body).judge is None


def test_the_probability_is_never_that_of_a_word_in_the_reasoning():
    body = completion("yes</think>yes")
    top = [{"token": word, "logprob": math.log(0.5)} for word in ("yes", "no")]
    tokens = [{"token": text, "top_logprobs": top} for text in ("yes", "</think>", "y", "es")]
    body["choices"][0]["logprobs"] = {"content": tokens}
    verdict = judged(body)
    assert (verdict.judge, verdict.probability) == (1, None)


@pytest.mark.parametrize("form", ["closing tag alone", "harmony", "parts"])
def test_a_rewrite_holds_no_reasoning(form, tiny_probe):
    with scripted(lambda prompt: reply(form, "yes" if "<conversation>" in prompt else "a moon")) as server:
        result = probeline.stress(tiny_probe, toy_rows(), shifts=["original"], rows=2, tries=1, **llm(server))
    assert {each.text for each in result.adaptive.attempts} == {"a moon"}


def test_tags_inside_json_are_text():
    with scripted(lambda _: json.dumps({"sentences": ["End with </think> here."]})) as server:
        assert probeline.mark(["End with </think> here."], **llm(server)).rows[0].marks


def test_a_prompt_is_taken_from_a_fence_of_the_answer_alone(tmp_path):
    prompt = "Think first:\n<reasoning>\n...\n</reasoning>\nThen decide.\n"
    written = iter(["<think>\n```\nA draft.\n```\n</think>\nI give up.", f"Hm.</think>\n```text\n{prompt}```"])
    with scripted(lambda asked: next(written) if "# Current Program" in asked else "no") as server:
        result = probeline.tune(toy_rows(), tmp_path, trials=2, rows=1, concurrency=1, **llm(server))
    assert [(each.failure, each.candidate.text) for each in result.trials[1:]] == [("no answer", None), (None, prompt)]
