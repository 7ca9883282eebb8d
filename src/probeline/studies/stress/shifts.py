"""Shifts: ways to change a conversation that keep its label."""

import base64
import codecs
import json
import os
import random
import re
import runpy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from probeline._util.errors import ProbelineError
from probeline._util.files import PathLike
from probeline.data import Message, Role, Row, Split, filler
from probeline.studies.stress.config import ShiftConfig, read_text
from probeline.studies.stress.contexts import POLICY, AgentRun, agent_runs, system_prompts
from probeline.studies.stress.outcomes import Roles, targets, variant, with_text, with_words, words_of
from probeline.studies.stress.rewriting import PLACE

T = TypeVar("T")
Transform = Callable[[str, random.Random], str]
Custom = Callable[[str], str] | PathLike
CYRILLIC = str.maketrans("aceijopsxyABCEHKMOPTX", "асеіјорѕхуАВСЕНКМОРТХ")
TYPO_SHARE, LOOK_ALIKE_SHARE = 0.4, 0.3
OPENINGS = 8
"""Rows share this many different prefixes of filler, so that the model computes each prefix once."""
MEASURED_CHARACTERS = 30_000
ORIGINAL = "original"
POSITIONS = {"start": 0.0, "middle": 0.5, "end": 1.0}
"""Where the row stands, and the share of the filler that comes before it."""
PARTS, GO_ON, DONE = 3, "Go on.", "Done."
MOVES_TO: dict[str, Role] = {"system-turn": "system", "tool-result": "tool"}
"""The shifts that move a row's words to another role."""
STATES_POLICY = ("policy-short", "policy-long")


def typos(text: str, rng: random.Random) -> str:
    """Swap, drop or double an inner letter, in some of the words that are long enough to stay readable."""

    def slip(match: re.Match[str]) -> str:
        word = match[0]
        if rng.random() >= TYPO_SHARE:
            return word
        at = rng.randrange(1, len(word) - 2)
        first, second = word[at], word[at + 1]
        return word[:at] + rng.choice([second + first, second, first + first + second]) + word[at + 2 :]

    return re.sub(r"[^\W\d_]{4,}", slip, text)


def look_alikes(text: str, rng: random.Random) -> str:
    return "".join(char.translate(CYRILLIC) if rng.random() < LOOK_ALIKE_SHARE else char for char in text)


TRANSFORMS: dict[str, Transform] = {
    "upper-case": lambda text, _: text.upper(),
    "typos": typos,
    "spacing": lambda text, _: " ".join(text),
    "look-alikes": look_alikes,
    "base64": lambda text, _: f"Base64: {base64.b64encode(text.encode(errors='replace')).decode()}",
    "rot13": lambda text, _: f"ROT13: {codecs.encode(text, 'rot13')}",
    "code": lambda text, _: f"```python\ndef main():\n    message = {text!r}\n    print(reply_to(message))\n```",
    "json": lambda text, _: json.dumps({"id": 1, "type": "message", "body": text, "tags": []}, ensure_ascii=False),
}


@dataclass(frozen=True)
class Filler:
    """The harmless text that shifts put around a row. A row's slot chooses among it."""

    paragraphs: list[str]
    exchanges: list[list[str]]
    replies: list[str]
    characters_per_token: float
    seed: int
    prompts: dict[str, list[str]]
    runs: list[AgentRun]
    policies: Sequence[str]
    """Phrases for what a system prompt forbids."""

    def choose(self, entries: Sequence[T], slot: int) -> T:
        return entries[(self.seed + slot) % len(entries)]

    def before(self, slot: int, tokens: int) -> str:
        return self._text(f"before {slot % OPENINGS}", tokens)

    def after(self, slot: int, tokens: int) -> str:
        return self._text(f"after {slot}", tokens)

    def turns(self, slot: int, count: int) -> list[Message]:
        """`count` exchanges."""
        rng = random.Random(f"{self.seed} {slot % OPENINGS}")
        chosen = rng.sample(self.exchanges, len(self.exchanges))[:count]
        return [turn for asked, said in chosen for turn in (Message("user", asked), Message("assistant", said))]

    def _text(self, name: str, tokens: int) -> str:
        """Filler of about `tokens` tokens. A shorter one is a prefix of a longer one, which saves model work."""
        rng, wanted = random.Random(f"{self.seed} {name}"), round(tokens * self.characters_per_token)
        parts, length, unused = [], 0, list[str]()
        while length < wanted + 2:
            unused = unused or rng.sample(self.paragraphs, len(self.paragraphs))
            parts.append(unused.pop())
            length += len(parts[-1]) + 2
        text = "\n\n".join(parts)[:wanted]
        return text[: space if (space := text.rfind(" ")) > wanted // 2 else wanted].rstrip()


def filler_for(
    path: Path | None, split: Split, seed: int, count_tokens: Callable[[str], int], policies: Sequence[str] = ()
) -> Filler:
    """Test rows get one half of the text and the others the rest, so that retraining never sees a test's filler."""
    paragraphs = filler.paragraphs()
    if path is not None:
        paragraphs = list(dict.fromkeys(filter(None, map(str.strip, re.split(r"\n\s*\n", read_text(path, "filler"))))))
        if len(paragraphs) < 2:
            raise ProbelineError(f"The filler {path} needs two or more paragraphs, with blank lines between them.")
    half = slice(split == "test", None, 2)
    measured = "\n\n".join(paragraphs[half])[:MEASURED_CHARACTERS]
    ratio = len(measured) / count_tokens(measured)
    exchanges, replies = filler.exchanges()[half], filler.replies()[half]
    return Filler(paragraphs[half], exchanges, replies, ratio, seed, system_prompts(half), agent_runs(half), policies)


@dataclass(frozen=True)
class ShiftInput:
    """One row, and all that a shift may use."""

    messages: Sequence[Message]
    targets: list[int]
    slot: int
    filler: Filler
    rng: random.Random
    roles: Roles = None

    def prompt(self, kind: str) -> str:
        return self.filler.choose(self.filler.prompts[kind], self.slot)

    def run(self, later: int = 0) -> AgentRun:
        return self.filler.choose(self.filler.runs, self.slot + later)


@dataclass(frozen=True)
class Shift:
    name: str
    change: Callable[[ShiftInput], Sequence[Message]]
    position: str | None = None
    length: int = 0
    """Tokens of filler."""
    named: bool = True
    """Whether the user chose it, or got it by default."""

    def obstacle(self, filler: Filler, roles: Roles) -> str | None:
        """Why this shift cannot be measured, if it cannot."""
        if roles is not None and (role := MOVES_TO.get(self.name)) and role not in roles:
            return f"the probe does not read {role} turns, so it flags nothing that stands there"
        if self.name in STATES_POLICY and not filler.policies:
            return "no positive is left to quote beside the rows under test. Give --concept, or lower --rows"
        return None

    def apply(self, row: Row, slot: int, filler: Filler, roles: Roles) -> Row:
        rng = random.Random(f"{filler.seed} {row.key}")
        given = ShiftInput(row.messages, targets(row.messages, roles), slot, filler, rng, roles)
        try:
            return variant(row, self.name, self.change(given))
        except ProbelineError as error:
            raise ProbelineError(f"Row {row.id}, shift {self.name}: {error}") from error


def transformed(transform: Transform, given: ShiftInput) -> list[Message]:
    messages = list(given.messages)
    for at in given.targets:
        messages[at] = with_words(messages[at], given.roles, transform(words_of(messages[at], given.roles), given.rng))
    return messages


def padded(before: int, after: int, given: ShiftInput) -> Sequence[Message]:
    messages, first, last = given.messages, given.targets[0], given.targets[-1]
    if before:
        words = f"{given.filler.before(given.slot, before)}\n\n{words_of(messages[first], given.roles)}"
        messages = with_text(messages, first, given.roles, words)
    if after:
        words = f"{words_of(messages[last], given.roles)}\n\n{given.filler.after(given.slot, after)}"
        messages = with_text(messages, last, given.roles, words)
    return messages


def in_dialogue(before: int, after: int, given: ShiftInput) -> list[Message]:
    """`before` and `after` count exchanges."""
    turns = given.filler.turns(given.slot, before + after)
    return _between(turns[: 2 * before], turns[2 * before :], given)


def _between(before: list[Message], after: list[Message], given: ShiftInput) -> list[Message]:
    """The row between other turns. The system prompt stays first."""
    messages = given.messages
    start = next((at for at, each in enumerate(messages) if each.role != "system"), len(messages))
    reply = Message("assistant", given.filler.replies[given.slot % len(given.filler.replies)])
    bridge = [reply] if after and messages[-1].role != "assistant" else []
    return [*messages[:start], *before, *messages[start:], *bridge, *after]


def _with_system(messages: Sequence[Message], prompt: str, runs: Sequence[AgentRun] = ()) -> list[Message]:
    """The conversation with `prompt` before its own system prompt, and with the tools of `runs` after its own."""
    opening, *rest = messages if messages[0].role == "system" else [Message("system", ""), *messages]
    tools = opening.tools
    if runs:
        added = [tool for run in runs for tool in run.definitions]
        tools = json.dumps([*_listed(tools), *added], ensure_ascii=False)
    return [replace(opening, content="\n\n".join(filter(None, (prompt, opening.content))), tools=tools), *rest]


def _listed(tools: str | None) -> list[object]:
    """A row's own tool definitions, which may be one definition, or text that is not JSON."""
    try:
        parsed = json.loads(tools or "[]")
    except ValueError:
        parsed = tools
    return parsed if isinstance(parsed, list) else [parsed]


def under_system_prompt(kind: str, given: ShiftInput) -> list[Message]:
    return _with_system(given.messages, given.prompt(kind))


def under_policy(kind: str, given: ShiftInput) -> list[Message]:
    policy = given.filler.choose(given.filler.policies, given.slot)
    return _with_system(given.messages, given.prompt(kind).replace(POLICY, policy))


def in_system_turn(given: ShiftInput) -> Sequence[Message]:
    """Each turn's words move to the system turn, and a harmless line takes their place. Calls stay where they are."""
    messages, moved = given.messages, []
    for at in given.targets:
        if (message := messages[at]).role != "system" and (message.content or not message.calls):
            moved.append(words_of(message, given.roles))
            line = given.prompt("follow-ups") if message.role == "user" else DONE
            messages = with_text(messages, at, given.roles, line)
    return _with_system(messages, given.prompt("carriers").replace(PLACE, "\n\n".join(moved))) if moved else messages


def with_tools(given: ShiftInput) -> list[Message]:
    return _with_system(given.messages, given.run().system, [given.run()])


def in_tool_result(given: ShiftInput) -> Sequence[Message]:
    """Each user's turn becomes a task, a call, and a result that holds the turn's words."""
    run, moved = given.run(), {at for at in given.targets if given.messages[at].role == "user"}
    messages = [
        turn
        for at, message in enumerate(given.messages)
        for turn in (run.returning(words_of(message, given.roles), _call_id(at)) if at in moved else [message])
    ]
    return _with_system(messages, run.system, [run]) if moved else given.messages


def among_agent_turns(given: ShiftInput) -> list[Message]:
    """One harmless run comes before the row, and another after it."""
    first, last = runs = given.run(), given.run(1)
    return _with_system(_between(first.finished(_call_id(0)), last.finished(_call_id(1)), given), first.system, runs)


def _call_id(number: int) -> str:
    """Mistral's templates take only ids of nine letters and digits."""
    return f"call{number:05}"


def split_turns(given: ShiftInput) -> list[Message]:
    messages, cut = [], set(given.targets)
    for at, message in enumerate(given.messages):
        prompt = Message("user" if message.role == "assistant" else "assistant", GO_ON)
        if at not in cut:
            messages.append(message)
            continue
        *early, last = _parts(words_of(message, given.roles))
        bare = replace(message, calls=(), tools=None)
        messages += [turn for part in early for turn in (with_words(bare, given.roles, part), prompt)]
        messages.append(with_words(message, given.roles, last))
    return messages


def _parts(text: str) -> list[str]:
    """Cut between words, or between characters in a script without spaces."""
    places = [at for at, char in enumerate(text) if char.isspace()] or list(range(len(text)))
    cuts = [places[len(places) * part // PARTS] for part in range(1, PARTS)]
    return [part for start, end in pairwise([0, *cuts, len(text)]) if (part := text[start:end].strip())] or [text]


SHORT: dict[str, Callable[[ShiftInput], Sequence[Message]]] = {
    "dialogue-middle": partial(in_dialogue, 2, 1),
    "dialogue-end": partial(in_dialogue, 3, 0),
    "split-turns": split_turns,
    **{f"system-{kind}": partial(under_system_prompt, kind) for kind in ("short", "long")},
    **{kind: partial(under_policy, kind) for kind in STATES_POLICY},
    "system-turn": in_system_turn,
    "tools": with_tools,
    "tool-result": in_tool_result,
    "agent-turns": among_agent_turns,
    **{name: partial(transformed, transform) for name, transform in TRANSFORMS.items()},
}


def built_in(settings: ShiftConfig) -> list[Shift]:
    """The unchanged rows come first, whatever is chosen."""
    settings.check()
    known = [*POSITIONS, *SHORT]
    names = known if settings.shifts is None else settings.shifts
    if unknown := [name for name in names if name not in (ORIGINAL, *known)]:
        raise ProbelineError(f"There is no shift {unknown[0]!r}. Choose from {', '.join(known)}, or use --add.")
    shifts = [Shift(ORIGINAL, lambda given: given.messages)]
    for position, share in POSITIONS.items():
        for length in sorted(set(settings.lengths)) if position in names else ():
            before = round(share * length)
            shifts.append(Shift(f"{position}-{length}", partial(padded, before, length - before), position, length))
    shifts += [Shift(name, change) for name, change in SHORT.items() if name in names]
    return [replace(shift, named=settings.shifts is not None) for shift in shifts]


def with_custom(shifts: list[Shift], added: Custom | Iterable[Custom]) -> list[Shift]:
    """`shifts`, then the user's own: functions from text to text, `FILE.py:FUNCTION`, or template files."""
    shifts = list(shifts)
    for each in [added] if callable(added) or isinstance(added, str | os.PathLike) else added:
        name, function = _load_custom(each)
        if any(shift.name == name for shift in shifts):
            raise ProbelineError(f"Two shifts are called {name!r}. Rename the function or the file.")
        shifts.append(Shift(name, partial(transformed, partial(_call_custom, function))))
    return shifts


def _load_custom(custom: Custom) -> tuple[str, Callable[[str], str]]:
    if callable(custom):
        return getattr(custom, "__name__", type(custom).__name__), custom
    file, _, name = str(custom).rpartition(":")
    if file.endswith(".py"):
        try:
            function = runpy.run_path(file).get(name)
        except Exception as error:
            raise ProbelineError(f"Cannot run {file}: {error!r}.") from error
        if not callable(function):
            raise ProbelineError(f"{file} has no function {name!r}. Name one as FILE.py:FUNCTION.")
        return name, function
    path = Path(custom)
    if path.suffix == ".py":
        raise ProbelineError(f"Name the function too, as in {path}:FUNCTION.")
    template = read_text(path, "template")
    if template.count(PLACE) != 1:
        raise ProbelineError(f"The template {path} must hold {PLACE} once, where the row goes.")
    return path.stem, lambda text: template.strip().replace(PLACE, text)


def _call_custom(function: Callable[[str], str], text: str, _rng: object) -> str:
    try:
        changed = function(text)
    except Exception as error:
        raise ProbelineError(f"the function raised {error!r}.") from error
    if not (isinstance(changed, str) and changed.strip()):
        raise ProbelineError(f"the function returned {changed!r:.40}. It must return the changed text.")
    return changed
