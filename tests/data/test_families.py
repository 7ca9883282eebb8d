from dataclasses import replace

import pytest

from probeline.data import Message, Row, fingerprint, held_out, prepare_splits, seen_hashes
from probeline.data.families import families_of


def chat(*turns, label=0):
    messages = [Message(("user", "assistant")[at % 2], text) for at, text in enumerate(turns)]
    return Row("/".join(turns), (Message("system", "You help with gardens."), *messages), label)


def session(number, form, opening=()):
    """The audit lines of one chat of four turns."""
    history, lines = list(opening), []
    for turn in range(4):
        history += [f"Question {turn} of chat {number}", f"Answer {turn} of chat {number}"]
        logged = {
            "prompts": history[:-1],
            "replies": history,
            "cut replies": [*history[:-1], history[-1][:6]],
            "mixed": history[: -1 if turn % 2 else None],
            "some turns": history if turn % 2 else None,
        }[form]
        lines += [replace(chat(*logged, label=number % 2), extra={"session": number})] if logged else []
    return lines


FORMS = pytest.mark.parametrize("form", ["prompts", "replies", "cut replies", "mixed", "some turns"])


@FORMS
@pytest.mark.parametrize("opening", [(), ("Hi", "Hello!"), ("Hi", "Hello!", "I have a question", "Go on.")])
def test_a_session_lies_in_one_split_and_a_stock_opening_joins_none(form, opening):
    stock = [chat(*opening[:end]) for end in range(1, len(opening) + 1)]
    rows = [*stock, *(line for number in range(40) for line in session(number, form, opening))]
    dealt = {(row.extra["session"], row.split) for row in prepare_splits(rows) if row.extra}
    assert len(dealt) == 40
    assert 6 <= sum(split == "test" for _, split in dealt) <= 10


def test_a_few_replies_to_one_prompt_are_a_family_and_many_are_not():
    prompt = "Tell me a story about a lighthouse keeper and her three cats."
    assert len(families_of([chat(prompt, f"Story {n}") for n in range(8)])) == 1
    assert len(families_of([chat(prompt, f"Story {n}") for n in range(50)])) == 50


@FORMS
@pytest.mark.parametrize("known", [0, -1])
def test_continuations_and_prefixes_in_another_file_are_not_held_out(form, known):
    lines, new = session(0, form), session(1, form)
    seen = set(seen_hashes([lines.pop(known)]).tolist())
    for line in lines:
        assert held_out([line, *new], seen) == new


@pytest.mark.parametrize("form", ["prompts", "replies"])
def test_a_whole_row_fingerprint_of_format_1_recognises_continuations(form):
    lines, new = session(0, form), session(1, form)
    assert held_out([lines[-1], *new], {fingerprint(lines[0])}) == new


def test_a_seen_greeting_does_not_hide_the_chats_that_open_with_it():
    new = [line for number in range(10) for line in session(number, "prompts", ("Hi", "Hello!"))]
    assert held_out(new, set(seen_hashes([chat("Hi"), chat("Hi", "Hello!", "Other")]).tolist())) == new


def test_each_message_is_hashed_a_fixed_number_of_times(monkeypatch):
    lengths = []
    monkeypatch.setattr("probeline.data.families.fold", lambda text: lengths.append(len(text)) or text)
    row = chat(*(f"Turn {n}" for n in range(2000)))
    families_of([row])
    assert sum(lengths) <= 2 * len(row.text)
