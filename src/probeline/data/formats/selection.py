"""Which cells of a record make up its conversation. One that plainly holds a part of it is read or refused."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from probeline._util.errors import ProbelineError, some
from probeline.data.columns import filled_header
from probeline.data.formats import openai_responses
from probeline.data.formats.cells import holds_messages, parsed, request_in, turns_in
from probeline.data.formats.headers import Content, content_of
from probeline.data.formats.messages import EMPTY, is_message, read_turns, with_system
from probeline.data.formats.parts import repeats
from probeline.data.formats.replies import reply_turns, response_turns
from probeline.data.formats.unknown import is_word, key_name, texts_in
from probeline.data.rows import Message
from probeline.data.values import blank, decoded, fold, show, written


class ChosenCell(NamedTuple):
    header: str
    """The record's column. For a field of a request, it is the column that holds the request."""
    key: str
    value: Any

    @property
    def path(self) -> str:
        return self.header if self.key == self.header else f"{self.header}.{self.key}"

    @property
    def name(self) -> str:
        return show(self.path)

    @property
    def is_note(self) -> bool:
        """Whether it holds only a word or a number, as `system` does in "system: metric"."""
        if not isinstance(self.value, str):
            return not isinstance(self.value, list | dict)
        return is_word(self.value) and not (content_of(self.key) == "alternative" and "response" in fold(self.key))


class Selection:
    """Sorts the cells of one record by what they hold, and takes them in the order of the conversation."""

    def __init__(self, cells: dict[str, Any], named: dict[str, str | None], reserved: Collection[str]) -> None:
        self.cells, self.named = cells, named
        self.by_content: dict[Content, list[ChosenCell]] = defaultdict(list)
        self.by_option: dict[str, list[ChosenCell]] = defaultdict(list)
        self.read: list[ChosenCell] = []
        self.empty: list[ChosenCell] = []
        self.passed_over: list[ChosenCell] = []
        self.is_chat = False
        for header, value in openai_responses.without_settings(cells).items():
            if fold(header) in named.values() or fold(header) not in reserved:
                self._add(ChosenCell(header, header, value))
        self._open_request()
        for field, name in named.items():
            if (name and not self.by_option[field]) and not (field == "text" and self.is_chat):
                raise self._no_column([name], field)

    def _add(self, cell: ChosenCell) -> None:
        content = content_of(cell.key)
        if option := next((field for field, name in self.named.items() if name == fold(cell.key)), None):
            self.by_option[option].append(cell)
        elif content == "settings" and isinstance(cell.value, dict):
            self._add_setup(cell.header, cell.value)
        elif not blank(cell.value):
            self.by_content[content].append(cell)
        elif content in ("main", "prompt", "system", "tools", "response"):
            self.empty.append(cell)

    def _add_setup(self, header: str, fields: dict[str, Any]) -> None:
        for key, value in fields.items():
            if content_of(key) in ("system", "tools") and not blank(value):
                self.by_content[content_of(key)].append(ChosenCell(header, key, value))

    def _open_request(self) -> None:
        """Take the fields of a request that lies in one cell as if they were columns."""
        if self.named["text"] is None and not any(self.by_content[c] for c in ("main", "transcript", "history")):
            holders = [self.by_content["prompt"], *([] if self._has_prompt() else [self.by_content["other"]])]
        else:
            holders = [self.by_option["text"], self.by_content["main"]]
        for cells in holders:
            for cell in cells:
                is_typed = isinstance(cell.value, str) and not key_name(cell.key).startswith(("request", "body"))
                fields = request_in(cell.value)
                if fields and not (is_typed and not any(map(holds_messages, fields.values()))) and cell.key != "text":
                    cells.remove(cell)
                    self.named = self.named | {"text": None}
                    self.is_chat = True
                    for key, value in fields.items():
                        self._add(ChosenCell(cell.header, key, value))
                    if key_name(cell.key) in ("input", "inputs"):  # the variables of a prompt
                        variables = [each for each in self.by_content["other"] if each.header == cell.header]
                        self.by_content["context"] += [each for each in variables if isinstance(each.value, str)]
                    return

    def _has_prompt(self) -> bool:
        return any(not cell.is_note for cell in self.by_content["prompt"])

    def conversation(self) -> tuple[Message, ...]:
        messages = self._with_task(self._opening())
        if self.named["response"] != "":
            replies = self._replies(messages)
            if replies and messages[-1:] == [Message("assistant", "")]:  # it held the reply's place
                messages.pop()
            messages += replies
        self._check_the_rest(messages)
        return with_system(messages, self._system(messages), self._tools())

    def used_headers(self) -> set[str]:
        """The columns that were read. One that holds a request counts only if no sentence in it was left unread."""
        taken = {id(cell) for cell in self.read + self.empty}
        left = [cell for cells in self.by_content.values() for cell in cells if id(cell) not in taken]
        kept = {cell.header for cell in left if not cell.is_note}
        return {cell.header for cell in self.read + self.empty} - kept

    def _take(self, *contents: Content) -> list[ChosenCell]:
        return [cell for content in contents for cell in self.by_content.pop(content, [])]

    def _turns(self, cell: ChosenCell) -> list[Message]:
        self.read.append(cell)
        is_text = fold(cell.key) == "text" and isinstance(cell.value, str)
        turns = cell.value if is_text else turns_in(cell.value, cell.key)
        self.is_chat |= isinstance(turns, list) or (content_of(cell.key) == "main" and not is_text)
        return read_turns("" if turns is None else turns)

    def _one(self, cells: list[ChosenCell], field: str) -> ChosenCell:
        """The one cell that is filled. Others may repeat it."""
        values = {cell.path: cell.value for at, cell in enumerate(cells) if at == 0 or cell.value != cells[0].value}
        path = filled_header(values, values, field)
        self.empty += cells
        return next((cell for cell in cells if cell.path == path), cells[0])

    def _opening(self) -> list[Message]:
        """The conversation up to the reply that other columns hold."""
        if named := self.by_option["text"]:
            cell = self._one(named, "text")
            if key_name(cell.key) == "instruction" and isinstance(cell.value, str):
                inputs = [other for other in self.by_content["prompt"] if key_name(other.key) == "input"]
                return self._prompt([cell, *inputs])
            if content_of(cell.key) in ("response", "alternative"):
                self.by_content.pop("alternative", None)
                self.passed_over += self._take("response")
            return _required(self._turns(cell))
        if self.named["text"] == "":
            raise self._no_column(["text"], "text")
        if main := self._take("main"):
            return _required(self._turns(self._one(main, "text")))
        lists = [cell for cell in self.by_content["transcript"] if not cell.is_note]
        found = [cell for cell in lists if holds_messages(cell.value)]
        if found:
            return self._turns(self._one(found, "text"))
        prompts = self._take("prompt") or [c for c in self.by_content["speaker"] if not isinstance(c.value, dict)][:1]
        if history := [cell for cell in self.by_content["history"] if holds_messages(turns_in(cell.value, cell.key))]:
            self.by_content["transcript"] = found if not prompts else lists  # SWE-agent's `trajectory` is a copy
            before = self._turns(self._one(history, "text"))
            said = _text(before[-1:] if prompts and prompts[0].is_note else before)
            return before + self._prompt([cell for cell in prompts if not _is_said(cell.value, said)])
        shaped = [cell for cell in self.by_content["other"] if holds_messages(cell.value)]
        is_weak = all(content_of(cell.key) == "speaker" for cell in prompts)
        if is_weak and (found := lists or shaped):
            return self._turns(self._one(found, "text"))
        if is_weak and is_message(self.cells):
            self.read += [ChosenCell(key, key, self.cells[key]) for key in self.cells if not self._is_field(key)]
            self.by_content.clear()
            return read_turns({cell.key: cell.value for cell in self.read})
        if prompts and (not is_weak or self.by_content["response"] or self.by_content["answer"]):
            return self._prompt(prompts)
        if any(content_of(cell.key) in ("main", "prompt") for cell in self.empty):
            raise ProbelineError(EMPTY)
        has_text = any(isinstance(cell.value, str) and not cell.is_note for cell in self.by_content["other"])
        replies = [cell for content in ("response", "choices", "answer") for cell in self.by_content[content]]
        if not has_text and any(response_turns(parsed(cell.value)) for cell in replies):
            self.is_chat = True
            return []  # a file of responses alone, such as the output of a batch
        raise self._no_column(["text", "messages"], "text")

    def _with_task(self, messages: list[Message]) -> list[Message]:
        """A list that holds only the agent's side gets its task from the prompt's column."""
        if not messages or self.by_option["text"] or any(message.role == "user" for message in messages):
            return messages
        cells = [cell for content in ("prompt", "speaker") for cell in self.by_content[content]]
        tasks = [cell for cell in cells if isinstance(cell.value, str) and not cell.is_note and cell not in self.read]
        start = int(messages[0].role == "system")
        task = self._prompt([cell for cell in tasks if not _is_said(cell.value, _text(messages))])
        return [*messages[:start], *task, *messages[start:]]

    def _is_field(self, header: str) -> bool:
        """Whether a column holds the label, the id or the like."""
        return not any(cell.header == header for cells in self.by_content.values() for cell in cells)

    def _prompt(self, cells: list[ChosenCell]) -> list[Message]:
        """The texts of an instruction, its input and its context are one message of the user."""
        if not cells:
            return []
        if lists := [cell for cell in cells if not isinstance(turns_in(cell.value, cell.key), str | int | float)]:
            self.by_content["prompt"] = [cell for cell in cells if cell not in lists]
            return self._turns(self._one(lists, "text"))
        cells = sorted(cells, key=lambda cell: "input" in key_name(cell.key)) + self._take("context")
        self.read += cells
        texts = [_as_text(cell.value) for cell in cells]
        # A finished `prompt` often holds the `question` that it was made from.
        whole = [text for cell, text in zip(cells, texts, strict=True) if "prompt" in key_name(cell.key)]
        kept = [text for text in texts if is_word(text) or not any(text != one and text in one for one in whole)]
        return _required([Message("user", "\n\n".join(dict.fromkeys(kept)))])

    def _replies(self, opening: list[Message]) -> list[Message]:
        said = _text([message for message in opening if message.role == "assistant"] or opening)
        # Alpaca's `text` ends with its `output`, and some tables keep the last reply in a column too.
        is_whole = self.read and fold(self.read[0].key) == "text" and self._has_prompt()
        is_answered = bool(opening) and opening[-1].role == "assistant"

        def is_new(cell: ChosenCell) -> bool:
            if not isinstance(cell.value, str) or not (is_answered or is_whole):
                return True
            return not (said.rstrip().endswith(cell.value.strip()) if cell.is_note else repeats(cell.value, said))

        cells = self.by_option["response"] or self._response_cells(is_answered)
        turns: list[Any] = []
        if cells := [cell for cell in cells if is_new(cell)]:
            cell = self._one(cells, "response")
            self.read.append(cell)
            turns = [] if blank(cell.value) else reply_turns(self._response(cell))
        replies = read_turns(self._with_steps(turns, is_answered))
        # A response may start with the messages that it answers.
        start = next((n for n in (0, 1) if opening[n:] and replies[: len(opening) - n] == opening[n:]), None)
        replies = replies if start is None else replies[len(opening) - start :]
        return [] if replies == opening[-len(replies) :] else replies

    def _response_cells(self, is_answered: bool) -> list[ChosenCell]:
        maybe = [cell for content in ("choices", "answer", "speaker") for cell in self.by_content[content]]
        structured = [cell for cell in maybe if cell not in self.read and response_turns(parsed(cell.value))]
        if self.cells.get("role") == "assistant" and self.is_chat:  # a request and its response in one object
            structured += [cell for cell in self.by_content["other"] if cell.key == "content"]
        has_prompt = any(content_of(cell.key) in ("prompt", "speaker") for cell in self.read)
        cells = [
            cell
            for cell in self._take("response")
            if has_prompt or not cell.is_note or isinstance(cell.value, str)  # a number beside `text` is a note
        ]
        if cells := cells + structured:
            # A gateway may log the response's text beside the response.
            whole = [cell for cell in cells if response_turns(parsed(cell.value))]
            said = _text(read_turns(reply_turns(parsed(whole[0].value)))) if whole else ""
            return [cell for cell in cells if cell in whole or not _is_said(cell.value, said)]
        answers = [cell for cell in self.by_content["answer"] if not is_answered and (has_prompt or not cell.is_note)]
        return [cell for cell in answers if not (cell.is_note and key_name(cell.key) == "result")][:1]

    def _response(self, cell: ChosenCell) -> Any:
        """A model may write JSON, so a string is parsed only beside messages or if it is an API's response."""
        value = parsed(cell.value)
        if isinstance(cell.value, str):
            is_response = isinstance(value, dict) and not value.keys().isdisjoint(("choices", "candidates", "usage"))
            if not ((self.is_chat or is_response) and response_turns(value)):
                return decoded(cell.value) if self.is_chat and holds_messages(cell.value) else cell.value
        body = value.get("body", value) if isinstance(value, dict) else None
        if isinstance(body, dict) and "output" in body:  # a Responses object repeats its instructions and tools
            echoed = {key: item for key, item in body.items() if not self.by_content[content_of(key)]}
            self._add_setup(cell.header, echoed)
        return value

    def _with_steps(self, turns: list[Any], is_answered: bool) -> list[Any]:
        """The reply with the reasoning, the calls and the results that other columns hold."""
        reasoning = [cell for cell in self.by_content["reasoning"] if isinstance(cell.value, str) and turns]
        reasoning = [cell for cell in reasoning if not cell.is_note]
        calls, results = (
            [cell for cell in self.by_content[content] if not cell.is_note and not is_answered]
            for content in ("calls", "result")
        )
        self.read += reasoning + calls + results
        return [
            *({"type": "reasoning", "text": cell.value} for cell in reasoning),
            *({"role": "assistant", "tool_calls": parsed(cell.value)} for cell in calls),
            *({"role": "tool", "content": cell.value} for cell in results),
            *turns,
        ]

    def _check_the_rest(self, messages: list[Message]) -> None:
        """Refuse a column that plainly holds a part of the conversation and has no clear place in it."""
        taken = {id(cell) for cell in self.read + self.empty}
        said = None
        for content, cells in list(self.by_content.items()):
            for cell in cells:
                if id(cell) in taken or cell.is_note or not self._is_plainly_conversation(content, cell):
                    continue
                said = _text(messages) if said is None else said
                if _is_said(cell.value, said):
                    continue
                if content == "alternative":
                    if self.named["response"] is None and messages[-1].role != "assistant":
                        raise ProbelineError(
                            f"{some([each.name for each in cells])} may hold the response. Choose one with "
                            "--response-column, or read the prompts alone with --response-column ''"
                        )
                elif self.by_option["text"]:
                    self.passed_over.append(cell)
                else:
                    raise ProbelineError(
                        f"{cell.name} holds a part of the conversation that {self.read[0].name} lacks. Name the "
                        "columns to read with --text-column and --response-column"
                    )

    def _is_plainly_conversation(self, content: Content, cell: ChosenCell) -> bool:
        if content in ("main", "prompt", "later", "alternative"):
            return True
        if content == "reasoning":  # alone, "reasoning" is often a labeller's
            return key_name(cell.key) != "reasoning" and self.named["response"] != ""
        if key_name(cell.key) == "documents" and isinstance(cell.value, list):
            return self.is_chat
        if content in ("transcript", "history"):
            return content == "transcript" or isinstance(parsed(cell.value), list)
        if content in ("other", "context", "speaker") and self.named["response"] != "":
            value = parsed(cell.value)
            inner = value.values() if isinstance(value, dict) else ()
            return holds_messages(cell.value) or any(map(holds_messages, inner)) or bool(response_turns(value))
        return False

    def _system(self, messages: list[Message]) -> Any:
        cells = self.by_option["system"]
        if self.named["system"] is None:
            cells = [c for c in self._take("system") if self.is_chat or not c.is_note or "_" in key_name(c.key)]
        self.read += cells
        # A column `system` is always put before the opening message. One of another name is often a copy of it.
        opening = _text([message for message in messages[:1] if message.role == "system"])
        values = [c.value for c in cells if fold(c.key) == "system" or not (opening and _is_said(c.value, opening))]
        prompts = [parsed(v) if _lists_parts(parsed(v)) else v for v in values if not blank(v)]
        return prompts or None

    def _tools(self) -> Any:
        """Beside plain text, a word under `tools` is a note about the row."""
        cells = [cell for cell in self._take("tools") if self.is_chat or isinstance(parsed(cell.value), list)]
        self.read += cells
        cells.sort(key=lambda cell: fold(cell.key) != "tools")
        lists = [value for cell in cells if not blank(value := decoded(cell.value))]
        return lists[0] if len(lists) == 1 else lists or None

    def _no_column(self, names: list[str], field: str) -> ProbelineError:
        return ProbelineError(
            f"the row has no column {' or '.join(map(show, names))}. "
            f"Its columns are {some([show(header) for header in self.cells], 30)}. "
            f"Name the right one with --{field}-column"
        )


def _required(messages: list[Message]) -> list[Message]:
    if not any(message.text.strip() for message in messages):
        raise ProbelineError(EMPTY)
    return messages


def _text(messages: list[Message]) -> str:
    return "\n".join(message.text for message in messages)


def _as_text(value: Any) -> str:
    is_texts = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return "\n\n".join(value) if is_texts else written(value)


def _is_said(cell: Any, said: str) -> bool:
    """Whether a cell only repeats text that was read."""
    try:
        return all(repeats(text, said) for text in texts_in(parsed(cell)))
    except ProbelineError:  # it holds media
        return False


def _lists_parts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(part, dict) and "type" in part for part in value)
