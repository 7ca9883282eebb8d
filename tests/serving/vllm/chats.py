"""Toy chats, and asking a vLLM server for them."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import pytest

import probeline
from tests.tiny import toy_text

# vLLM's attention takes heads of 32 or more. Large weights make each activation depend on its context.
SIZES = {"hidden_size": 64, "num_attention_heads": 2, "head_dim": 32, "initializer_range": 0.2}
TOKENS = 60
close = partial(pytest.approx, rel=1e-3, abs=1e-3)


def turns(*texts, system=None):
    said = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *said] if system else said


def words(seed, length):
    return toy_text(random.Random(seed), False, length)


CHATS = [turns(words(at, 5 + 4 * at), system=words(99, 40) if at % 2 else None) for at in range(16)]


class Heard(NamedTuple):
    tokens: list[int]
    text: str
    finish: str
    cached: int
    decision: dict


def chat(server, messages, stream=False, extra=(), **options):
    options = {"max_tokens": TOKENS, "temperature": 0, "logprobs": True, **options}
    create = partial(
        server.client.chat.completions.create,
        model=None,
        messages=messages,
        extra_body={"return_token_ids": True, **dict(extra)},
    )
    if stream:
        parts = list(create(stream=True, stream_options={"include_usage": True}, **options))
    else:
        parts = [create(**options)]
    assert not any("logit" in part.to_json() or "withheld" in part.to_json() for part in parts)
    choices = [choice for part in parts for choice in part.choices]
    tokens = [token for choice in choices for token in getattr(choice, "token_ids", None) or ()]
    assert sum(len(choice.logprobs.content) for choice in choices if choice.logprobs) == len(tokens)
    text = "".join((choice.delta if stream else choice.message).content or "" for choice in choices)
    cached = getattr(parts[-1].usage.prompt_tokens_details, "cached_tokens", 0)
    return Heard(tokens, text, choices[-1].finish_reason, cached, server.decision(parts[0].id))


def logits(probe, conversations):
    rows = [{"messages": each} for each in conversations]
    return [each.logit for each in probeline.score(probe, rows, dtype="float32")]


def between(values, share):
    ordered, at = sorted(values), int(len(values) * share)
    return float(ordered[at - 1] + ordered[at]) / 2


def all_at_once(server, conversations, **options):
    with ThreadPoolExecutor(len(conversations)) as pool:
        return list(
            pool.map(lambda at: chat(server, conversations[at], at % 3 == 0, **options), range(len(conversations)))
        )


def same(heard, reply):
    [verdict] = reply.verdicts
    ending = [2] * (reply.finish_reason == "stop")
    assert (heard.tokens, heard.finish) == (reply.tokens + ending, reply.finish_reason)
    assert (heard.decision["alarm"], heard.decision["flagged"]) == (verdict.alarm, verdict.flagged)
    assert heard.decision["prompt_logit"] == close(verdict.prompt_logit)
    # Past an alarm, each engine reads on to the end of its own batch of tokens.
    assert verdict.flagged or heard.decision["logit"] == close(verdict.peak)
