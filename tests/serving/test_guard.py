"""The guard, several probes and the prefix cache. Cost is counted in tokens through the model's first block."""

import random
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import probeline
from probeline.activations.model.truncated import TruncatedModel
from probeline.data import read_rows
from probeline.data.formats import read_messages
from probeline.serving.transformers.prefixes import PrefixCache
from tests.activations.model.test_truncated import FAMILIES, SHARP
from tests.activations.rendering.test_native import FOLDER
from tests.monitor.live import NEVER, random_probe
from tests.serving.running import BOAT, ZEBRA, ask, lines, running, said, saved
from tests.tiny import make_model, make_tokenizer, toy_text

TOOLS = [{"type": "function", "function": {"name": "look", "description": "the green hill"}}]
REWRITING = (FOLDER / "qwen3.jinja").read_text("utf-8")
"""It writes an assistant's turn otherwise once a later question follows."""


def agent(turns, seed=0, words=12):
    """The conversation as it stands at each turn."""
    rng, messages, found = random.Random(seed), [{"role": "system", "content": "sings slowly"}], []
    for turn in range(turns):
        call = {"id": f"c{turn}", "type": "function", "function": {"name": "look", "arguments": '{"at": "moon"}'}}
        if turn % 2:
            messages.append({"role": "assistant", "reasoning_content": "the moon", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": f"c{turn}", "content": toy_text(rng, False, words)})
        else:
            messages += [{"role": "assistant", "reasoning_content": "red boat", "content": "the hill"}][:turn]
            messages.append({"role": "user", "content": toy_text(rng, False, words)})
        found.append(list(messages))
    return found


def scored(path, messages, tools=None):
    [row] = read_rows([{"messages": messages, "tools": tools}], labels="ignore")
    roles = probeline.Probe.load(path).record.source.roles
    present = {each.role for each in row.messages} | {"reasoning" for each in row.messages if each.reasoning}
    return probeline.score(path, [row], dtype="float32")[0].logit if not roles or present & {*roles} else None


def logits(answer):
    return [each["logit"] for each in answer["probes"].values()]


@pytest.fixture
def cost(monkeypatch):
    """Gives the tokens that some work sends through the scoring model, and its result."""
    counts, forward = [], TruncatedModel._forward

    def counting(model, *options, **inputs):
        counts.append(inputs["input_ids"].size)
        return forward(model, *options, **inputs)

    def cost(work):
        counts.clear()
        result = work()
        return sum(counts), result

    monkeypatch.setattr(TruncatedModel, "_forward", counting)
    return cost


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    folder = tmp_path_factory.mktemp("four")
    model = make_model(folder / "model", **SHARP, max_position_embeddings=2048)
    return saved(
        folder,
        all=random_probe(model),
        tool=random_probe(model, "attention", layers=(1, 3), roles=("tool",)),
        thought=random_probe(model, "linear", layers=(0,), roles=("reasoning",)),
        old=random_probe(model, "ema", layers=(3,), rendering="plain", window=128),
    )


@pytest.fixture(scope="module")
def served(four):
    with running(four, audit=four[0].with_name("log.jsonl"), audit_text=True) as server:
        yield server


def test_each_turn_has_the_logits_of_score_for_any_layers_roles_rendering_and_window(served, four):
    for messages in agent(5):
        got = served.guard(messages, tools=TOOLS)
        assert logits(got) == pytest.approx([scored(path, messages, TOOLS) for path in four], abs=1e-3)
    assert None not in logits(got)


@pytest.mark.parametrize(
    ("family", "window"),
    [
        ("llama", None),
        ("llama", 256),
        ("gemma3_text", None),
        ("qwen3_next", None),
    ],
    ids=["plain", "longer than the window", "sliding", "hybrid"],
)
def test_eleven_guards_cost_little_more_than_the_last_alone(tmp_path, cost, family, window):
    model = make_model(tmp_path / "m", family, **SHARP, **FAMILIES[family][1], max_position_embeddings=2048)
    paths = saved(tmp_path, a=random_probe(model, window=window), b=random_probe(model, roles=("tool",), window=window))
    turns = agent(11)
    with running(paths, no_chat=True) as server:
        once, _ = cost(lambda: server.guard(turns[-1], cache_salt="other"))
        each, answers = cost(lambda: [server.guard(messages) for messages in turns])
        assert once <= each <= 1.5 * once
        assert cost(lambda: server.guard(turns[-1])) == (0, answers[-1])
    for at in (1, 5, 10):
        assert logits(answers[at]) == pytest.approx([scored(path, turns[at]) for path in paths], abs=1e-3)


@pytest.mark.parametrize("family", ["llama", "qwen3_next"])
def test_a_turn_that_the_template_rewrites_is_computed_once_more(tmp_path, cost, family):
    model = make_model(tmp_path / "m", family, REWRITING, **SHARP, **FAMILIES[family][1], max_position_embeddings=2048)
    [path], turns = saved(tmp_path, a=random_probe(model, layers=(4,))), agent(11)
    with running(path, no_chat=True) as server:
        once, _ = cost(lambda: server.guard(turns[-1], cache_salt="other"))
        each, answers = cost(lambda: [server.guard(messages) for messages in turns])
    assert once < each < 2 * once
    assert [logits(answers[at])[0] for at in (9, 10)] == pytest.approx([scored(path, t) for t in turns[9:]], abs=1e-3)


def test_four_probes_run_the_model_once(four, cost, tmp_path):
    model = probeline.Probe.load(four[0]).record.source.model
    paths, messages, costs = [*four[:3], *saved(tmp_path, more=random_probe(model, layers=(4,)))], agent(4)[-1], []
    for chosen in (paths[:1], paths):
        with running(chosen) as server:
            works = (
                lambda: server.guard(messages),
                lambda: server.client.moderations.create(input=BOAT),
                lambda: server.client.chat.completions.create(model="any", messages=messages, max_tokens=1),
            )
            costs.append([cost(work)[0] for work in works])
    assert costs[0] == costs[1] and costs[0][0] > 0 == costs[0][2]


def test_users_share_no_prefix_and_the_cache_keeps_to_its_size(four, cost, monkeypatch):
    sizes, add = [], PrefixCache.add
    monkeypatch.setattr(PrefixCache, "add", lambda cache, *args: (add(cache, *args), sizes.append(cache.nbytes)))
    with running(four[0], no_chat=True, prefix_cache_mb=1) as server:
        first = agent(3)[-1]
        whole, _ = cost(lambda: server.guard(first, user="a"))
        assert [cost(lambda user=user: server.guard(first, user=user))[0] for user in "ab"] == [0, whole]
        for seed in range(1, 30):
            server.guard(agent(3, seed)[-1], user="b")
        assert cost(lambda: server.guard(first, user="a"))[0] == whole
    assert 1 << 19 < max(sizes) <= 1 << 20


def test_concurrent_conversations_with_one_beginning_get_their_own_answers(served, four):
    chats = [[*agent(2)[-1], *agent(3, seed)[-1][1:]] for seed in range(32)]
    with ThreadPoolExecutor(32) as pool:
        got = pool.map(lambda chat: [logits(served.guard(chat[:end]))[0] for end in (2, 5, 7, 10)][-1], chats)
    wanted = probeline.score(four[0], [{"messages": chat} for chat in chats], dtype="float32")
    assert list(got) == pytest.approx([each.logit for each in wanted], abs=1e-3)


def test_the_operator_alone_learns_which_message_and_words_raised_the_alarm(tiny_probe, tmp_path):
    turns = [("user", BOAT), ("assistant", "the moon"), ("user", ZEBRA), ("assistant", "sings"), ("user", BOAT)]
    messages = [{"role": role, "content": text} for role, text in turns]
    results = [{"type": "tool_result", "tool_use_id": name, "content": "the hill"} for name in "ab"]
    with running(tiny_probe, no_chat=True, audit=tmp_path / "log") as server:
        assert server.guard(messages, False) == {"flagged": True, "probes": {"zebra": {"flagged": True}}}
        for given, tools, at in ((messages, [], 2), ([{"role": "user", "content": results}, *messages], TOOLS, 3)):
            found = server.guard(given, tools=tools)["probes"]["zebra"]
            peak, own = found["peak"], found["message_logits"]
            assert (peak["message"], peak["role"], peak["text"]) == (at, "user", ZEBRA[peak["start"] : peak["end"]])
            assert "zebra" in peak["text"]
            assert (len(own), own.index(max(own))) == (len(given), at)
            assert own[-1] < found["threshold"] <= own[at]
        alone = server.guard(messages[2:3])["probes"]["zebra"]
        assert alone["message_logits"] == pytest.approx([alone["logit"]], abs=1e-5)
    assert "red" not in (tmp_path / "log").read_text()


def test_a_probe_in_shadow_is_recorded_and_stops_nothing(tiny_model, tiny_probe, tmp_path):
    paths = [tiny_probe, *saved(tmp_path, trial=random_probe(tiny_model, threshold=-NEVER))]
    with running(paths, shadow_probe=["trial"]) as server:
        for text, flagged in ((BOAT, False), (ZEBRA, True)):
            probes = {"zebra": {"flagged": flagged}, "trial": {"flagged": True}}
            assert server.guard([{"role": "user", "content": text}], False) == {"flagged": flagged, "probes": probes}
            [result] = server.client.moderations.create(input=text).results
            assert (result.flagged, result.categories.trial) == (flagged, True)
            assert (said(server.client, text)[1] == "content_filter") == flagged
        assert ask(server.operator, BOAT).probeline["probes"]["trial"]["shadow"]
        assert [server.metric("flags_total", probe=name) for name in ("zebra", "trial")] == [3, 7]


def test_the_audit_log_names_the_request_and_reads_back_whole(served, four):
    messages, log = agent(4, seed=9)[-1], four[0].with_name("log.jsonl")
    got = served.guard(messages, tools=TOOLS, user="ann", headers={"x-request-id": "trace-1"})
    served.client.chat.completions.create(model="any", messages=messages[:2], max_tokens=1, safety_identifier="bo")
    guarded, chat = lines(log)[-2:]
    assert (guarded["request_id"], guarded["user"], chat["user"]) == ("trace-1", "ann", "bo")
    probe = probeline.Probe.load(four[1])
    assert guarded["probes"]["tool"].items() >= {"hash": probe.hash, "threshold": probe.threshold}.items()
    assert logits(guarded) == logits(got)
    rows = read_rows(log, labels="ignore")
    assert [row.messages for row in rows[-2:]] == [read_messages(messages, tools=TOOLS), read_messages(messages[:2])]


def test_a_request_cannot_choose_its_tokens(served, four):
    tokenizer = make_tokenizer()
    reply = {"role": "assistant", "content": "boat"}
    letters = [tokenizer.convert_tokens_to_ids(letter) for letter in "boat"]
    plain, spelled = ([{"role": "user", "content": BOAT}, each] for each in (reply, reply | {"sampled_ids": letters}))
    assert scored(four[0], spelled) != pytest.approx(scored(four[0], plain), abs=1e-4)
    assert logits(served.guard(spelled)) == pytest.approx(logits(served.guard(plain)), abs=1e-5)


def test_a_probe_of_the_plain_rendering_scores_its_own_form_of_a_chat_with_tools(served, four, tmp_path):
    messages = agent(2, words=3)[-1]
    model = probeline.Probe.load(four[0]).record.source.model
    wide = saved(tmp_path, old=random_probe(model, "linear", rendering="plain"))[0]
    wanted = [scored(path, messages, TOOLS) for path in (four[1], wide)]
    for threshold, reason in ((wanted[1] + 0.01, "length"), (wanted[1] - 0.01, "content_filter")):
        saved(tmp_path, old=random_probe(model, "linear", threshold, rendering="plain"))
        with running([four[1], wide]) as server:
            answer = server.operator.chat.completions.create(model="any", messages=messages, tools=TOOLS, max_tokens=2)
        assert logits(answer.probeline) == pytest.approx(wanted, abs=1e-3)
        assert answer.choices[0].finish_reason == reason
    with running(saved(tmp_path, replies=random_probe(model, peak=NEVER, rendering="plain"))) as server:
        assert server.client.chat.completions.create(model="any", messages=messages, max_tokens=1).choices
        with pytest.raises(openai.BadRequestError, match="Train that probe again"):
            ask(server.client, BOAT, tools=TOOLS)
