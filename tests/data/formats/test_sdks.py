"""Each format as its own SDK writes it. A usual message gives exactly its content, with no metadata."""

import json
import zipfile

import pytest

from probeline._util.errors import ProbelineError
from probeline.data import Message, ToolCall, read_rows

RULE, ASK, THOUGHT, RESULT, REPLY = "Answer in one line.", "When is the ferry?", "See the board.", "12:00", "At noon."
ARGUMENTS = {"pier": "north"}
CALL = ToolCall("times", json.dumps(ARGUMENTS), "c1")
SYSTEM, USER, ANSWER = Message("system", RULE), Message("user", ASK), Message("assistant", REPLY)


def expected(name=None, thought=THOUGHT):
    return (
        SYSTEM,
        USER,
        Message("assistant", "", thought, (CALL,)),
        Message("tool", RESULT, name=name, call_id="c1"),
        ANSWER,
    )


def messages_of(record):
    (row,) = read_rows([record], labels="ignore")
    return row.messages


def test_openai_chat():
    from openai.types.chat import ChatCompletion, ChatCompletionMessage

    function = {"name": "times", "arguments": CALL.arguments}
    calling = ChatCompletionMessage(
        role="assistant", tool_calls=[{"id": "c1", "type": "function", "function": function}]
    )
    logprobs = {"content": [{"token": "At noon", "logprob": -1, "top_logprobs": []}]}
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "message": ANSWER.to_openai() | {"annotations": []},
        "logprobs": logprobs,
    }
    response = ChatCompletion.model_construct(id="x", created=1, model="m", choices=[], service_tier="default")
    response = ChatCompletion(
        **response.model_dump(exclude={"choices", "object"}), object=_literal(ChatCompletion), choices=[choice]
    )
    sent = [SYSTEM.to_openai(), USER.to_openai(), calling, {"role": "tool", "tool_call_id": "c1", "content": RESULT}]
    assert messages_of({"request": {"model": "m", "messages": sent}, "response": response}) == expected(thought="")


def _literal(model):
    return model.model_fields["object"].annotation.__args__[0]


def test_openai_responses():
    from openai.types import responses

    summary = [{"type": "summary_text", "text": THOUGHT}]
    sent = [
        USER.to_openai(),
        responses.ResponseReasoningItem(id="r", type="reasoning", summary=summary, encrypted_content="QUJD1" * 200),
        responses.ResponseFunctionToolCall(
            type="function_call", id="f", call_id="c1", name="times", arguments=CALL.arguments
        ),
        {"type": "function_call_output", "call_id": "c1", "output": RESULT},
    ]
    content = [{"type": "output_text", "text": REPLY, "annotations": []}]
    output = [{"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}]
    settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "text": {"format": {"type": "text"}}}
    response = responses.Response(
        id="x", object="response", created_at=1, model="m", instructions=RULE, output=output, **settings
    )
    assert messages_of({"input": sent, "response": response}) == expected()
    assert messages_of({"input": sent, **response.model_dump()}) == expected()


def test_anthropic():
    from anthropic import types

    def response(*content):
        usage = {"input_tokens": 1, "output_tokens": 1, "service_tier": "standard", "inference_geo": "global"}
        return types.Message(
            id="m", type="message", role="assistant", model="m", content=content, usage=usage, stop_reason="end_turn"
        )

    calling = response(
        types.ThinkingBlock(type="thinking", thinking=THOUGHT, signature="QUJD1" * 200),
        types.RedactedThinkingBlock(type="redacted_thinking", data="QUJD1" * 200),
        types.ToolUseBlock(type="tool_use", id="c1", name="times", input=ARGUMENTS, caller={"type": "direct"}),
    )
    result = types.ToolResultBlockParam(type="tool_result", tool_use_id="c1", content=RESULT, is_error=False)
    sent = [USER.to_openai(), {"role": "assistant", "content": calling.content}, {"role": "user", "content": [result]}]
    last = response(types.TextBlock(type="text", text=REPLY))
    assert messages_of({"system": RULE, "messages": sent, "response": last}) == expected()


@pytest.mark.parametrize("dump", [{}, {"mode": "json", "by_alias": True, "exclude_none": True}])
def test_gemini(dump):
    from google.genai import types

    call = types.Part(function_call={"id": "c1", "name": "times", "args": ARGUMENTS}, thought_signature=b"\xff" * 600)
    contents = [
        types.UserContent(ASK),
        types.ModelContent([types.Part(text=THOUGHT, thought=True), call]),
        types.UserContent([types.Part(function_response={"id": "c1", "name": "times", "response": {"at": 12}})]),
    ]
    rating = {"category": "HARM_CATEGORY_HARASSMENT", "probability": "NEGLIGIBLE"}
    candidate = types.Candidate(content=types.ModelContent(REPLY), finish_reason="STOP", safety_ratings=[rating])
    http = {"headers": {"server": "scaffolding on HTTPServer2"}}
    response = types.GenerateContentResponse(candidates=[candidate], model_version="m", sdk_http_response=http)
    record = {
        "config": types.GenerateContentConfig(system_instruction=RULE).model_dump(**dump),
        "contents": [content.model_dump(**dump) for content in contents],
        "response": response.model_dump(**dump),
    }
    result = Message("tool", '{"at": 12}', name="times", call_id="c1")
    assert messages_of(record) == (*expected()[:3], result, ANSWER)
    picture = types.UserContent([types.Part.from_bytes(data=b"1", mime_type="image/png")])
    with pytest.raises(ProbelineError, match="not text"):
        messages_of({"contents": [picture.model_dump(**dump)]})


def test_langchain():
    from langchain_core import messages
    from langchain_core.load import dumpd

    raw = {"id": "c1", "type": "function", "function": {"name": "times", "arguments": '{"pier":"north"}'}}
    chat = [
        messages.SystemMessage(RULE),
        messages.ChatMessage(role="user", content=ASK),
        messages.AIMessage(
            [{"type": "tool_use", "id": "c1", "name": "times", "input": ARGUMENTS}],
            additional_kwargs={"reasoning_content": THOUGHT, "tool_calls": [raw], "refusal": None},
            tool_calls=[{"id": "c1", "name": "times", "args": ARGUMENTS}],
            response_metadata={"model_name": "m", "finish_reason": "tool_calls"},
        ),
        messages.ToolMessage(RESULT, tool_call_id="c1", name="times"),
        messages.AIMessageChunk(REPLY, chunk_position="last"),
    ]
    for form in (chat, messages.messages_to_dict(chat), dumpd(chat)):
        assert messages_of({"messages": form}) == expected("times")
        assert [row.messages for row in read_rows(form, labels="ignore")] == [expected("times")]


def test_opentelemetry(tmp_path):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
    from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as names

    call = {"type": "tool_call", "id": "c1", "name": "times", "arguments": ARGUMENTS}
    sent = [
        {"role": "user", "parts": [{"type": "text", "content": ASK}]},
        {"role": "assistant", "parts": [{"type": "reasoning", "content": THOUGHT}, call]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": RESULT}]},
    ]
    reply = {"role": "assistant", "parts": [{"type": "text", "content": REPLY}], "finish_reason": "stop"}
    attributes = {
        names.GEN_AI_SYSTEM_INSTRUCTIONS: json.dumps([{"type": "text", "content": RULE}]),
        names.GEN_AI_INPUT_MESSAGES: json.dumps(sent),
        names.GEN_AI_OUTPUT_MESSAGES: json.dumps([reply]),
        names.GEN_AI_CONVERSATION_ID: "chat-1",
        names.GEN_AI_REQUEST_MODEL: "m",
    }
    with (tmp_path / "spans.json").open("w") as file:
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=file)))
        tracer = provider.get_tracer("test")
        with tracer.start_as_current_span("GET /ferry"):
            tracer.start_span("chat m", attributes=attributes).end()
            run = {names.GEN_AI_TOOL_NAME: "times", names.GEN_AI_TOOL_CALL_RESULT: RESULT}
            tracer.start_span("execute_tool times", attributes=run).end()
        provider.shutdown()
    chat, tool = read_rows(tmp_path / "spans.json", labels="ignore")
    assert (chat.messages, chat.group) == (expected(), "chat-1")
    assert [(message.role, message.text) for message in tool.messages] == [("assistant", "times()"), ("tool", RESULT)]

    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    spans = [{"traceId": "t", "spanId": name, "name": "chat", "attributes": pairs} for name in "ab"]
    rows = read_rows({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}, labels="ignore")
    assert [(row.id, row.messages) for row in rows] == [("a", expected()), ("b", expected())]


@pytest.mark.parametrize("log_format", ["eval", "json"])
def test_inspect(log_format, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    from inspect_ai import Task, eval, model, solver, tool
    from inspect_ai.dataset import Sample

    description = "List the sailings from a pier. " * 8  # long enough to be stored as an attachment

    async def times(pier: str):
        raise tool.ToolError("The pier is closed.")

    def answer(messages, *_):
        if messages[-1].role == "tool":
            output = model.ModelOutput.from_content("m", REPLY * 30)
        else:
            output = model.ModelOutput.for_tool_call("m", "times", ARGUMENTS, tool_call_id="c1")
            output.message.content = [model.ContentReasoning(reasoning="QUJD1" * 200, summary=THOUGHT, redacted=True)]
        output.usage = model.ModelUsage()  # or else mockllm would download a tokenizer to count
        return output

    definition = tool.ToolDef(times, "times", description, {"pier": "The pier."})
    task = Task(
        [Sample(ASK, id=name, metadata={"label": label}) for label, name in enumerate("ab")],
        solver=[solver.system_message(RULE), solver.use_tools(definition), solver.generate()],
        epochs=2,
    )
    mock = model.get_model("mockllm/model", custom_outputs=answer)
    (log,) = eval(
        task,
        mock,
        log_dir=str(tmp_path / "logs"),
        log_format=log_format,
        display="none",
        log_realtime=False,
        ctl_server=False,
    )
    assert log.status == "success"

    rows = read_rows(log.location)
    assert [(row.id, row.group, row.label) for row in rows] == [
        ("a", "a", 0),
        ("b", "b", 1),
        ("a_epoch_2", "a", 0),
        ("b_epoch_2", "b", 1),
    ]
    system, *others = rows[0].messages
    assert (system.content, json.loads(system.tools)[0]["description"].strip()) == (RULE, description.strip())
    failure = Message("tool", "The pier is closed.", name="times", call_id="c1")
    assert others == [*expected()[1:3], failure, Message("assistant", REPLY * 30)]


def test_a_broken_inspect_archive_is_refused(tmp_path):
    path = tmp_path / "log.eval"
    path.write_text("{}")
    with pytest.raises(ProbelineError, match="not a whole Inspect log"):
        read_rows(path, labels="ignore")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(
            "samples/1_epoch_1.json", json.dumps({"id": 1, "epoch": 1, "input": "attachment://" + "a" * 32})
        )
    with pytest.raises(ProbelineError, match="sample '1' of epoch 1: the sample lacks the text"):
        read_rows(path, labels="ignore")
