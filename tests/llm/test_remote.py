"""What an endpoint's errors lead to, through the verbs. The errors come from a scripted server."""

import copy

import pytest
from openai.lib._pydantic import _ensure_strict_json_schema
from openai.types.shared import ResponseFormatJSONSchema

import probeline
from tests.llm.scripted import scripted

OPTIONAL = {"logprobs", "temperature", "seed", "response_format"}


def llm(server):
    return {"llm": "m", "endpoint": server.url, "no_cache": True, "retries": 0, "concurrency": 1, "concept": "zebras"}


def error(status, message):
    return status, {"error": {"message": message}}, {}


@pytest.mark.parametrize(
    ("rejected", "status", "message"),
    [
        (["logprobs"], 400, "Logprobs are not enabled for this model"),
        (["logprobs"], 500, "Log probabilities are not implemented"),
        (["logprobs"], 422, "Got temperature, seed and logprobs. The last is not permitted."),
        (["temperature"], 400, "Temperature is fixed"),
        (["response_format"], 400, "JSON Schema mode is unavailable"),
        *(([name], 400, "Request contains an invalid argument.") for name in sorted(OPTIONAL)),
        (["logprobs", "seed"], 400, ""),
    ],
)
def test_only_the_rejected_parameters_are_left_out(rejected, status, message):
    with scripted(lambda _: error(status, message) if server.asked[-1].keys() & rejected else "no") as server:
        verdicts = probeline.judge(["a boat", "a hill"], structured=True, **llm(server))
    (second,) = [each for each in server.asked if "a hill" in each["messages"][-1]["content"]]
    assert [each.judge for each in verdicts] == [0, 0]
    assert OPTIONAL - second.keys() == set(rejected)


def test_an_error_about_one_row_costs_later_rows_no_parameter():
    with scripted(lambda prompt: error(400, "Cannot parse 'seed'") if "a boat" in prompt else "no") as server:
        verdicts = probeline.judge(["a boat", "a hill"], structured=True, **llm(server))
    assert [each.judge for each in verdicts] == [None, 0] and server.asked[-1].keys() >= OPTIONAL


def test_schemas_are_strict_and_of_the_kind_that_strict_mode_takes():
    with scripted(lambda _: '{"sentences": []}') as server:
        probeline.judge(["a boat"], structured=True, **llm(server))
        for graded in (False, True):
            probeline.mark(["a boat"], graded=graded, **llm(server))
    assert len(server.asked) == 3
    for each in server.asked:
        sent = ResponseFormatJSONSchema.model_validate(each["response_format"]).json_schema
        strict = copy.deepcopy(sent.schema_)
        assert sent.strict is True and _ensure_strict_json_schema(strict, path=(), root=strict) == sent.schema_


@pytest.mark.parametrize("message", ["Bad request", "Unknown field response_format.json_schema.strict"])
def test_a_server_without_strict_mode_still_gets_the_schema(message):
    def answer(_):
        return error(400, message) if "strict" in str(server.asked[-1].get("response_format")) else "no"

    with scripted(answer) as server:
        assert [each.judge for each in probeline.judge(["a", "b"], structured=True, **llm(server))] == [0, 0]
    assert server.asked[-1]["response_format"]["json_schema"].keys() == {"name", "schema"}


@pytest.mark.parametrize(
    ("status", "message", "remedy"),
    [(402, "", "credit"), (400, "Your credit balance is too low", "credit"), (400, "API key not valid", "the key")],
)
def test_an_error_that_every_request_would_meet_stops_at_once(status, message, remedy):
    with scripted(lambda _: error(status, message)) as server, pytest.raises(probeline.ProbelineError, match=remedy):
        probeline.judge(["a boat"], **llm(server))


def test_a_request_that_took_too_long_is_not_cut_into_pieces():
    with scripted(lambda _: error(504, "The request took too long")) as server:
        (verdict,) = probeline.judge(["a boat " * 100], **llm(server))
    assert verdict.reason.startswith("error: 504") and len(server.asked) == 1
