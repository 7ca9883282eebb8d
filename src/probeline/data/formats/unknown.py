"""The rule for all that no converter knows: a string is read unless it is bookkeeping, and media is refused.

A string is bookkeeping only if its key and its value both say so: the key names an id, a type, a time or the like, and
the value is a single word. So a sentence is read under any key, and a word is read under any key not listed here.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from probeline._util.errors import ProbelineError
from probeline.data.values import show

BOOKKEEPING_KEY = re.compile(
    r"(.*_)?(ids?|uuid|hash|ip|index|position|fingerprint|token|key|type|kind|role|object|status|state|outcome|phase|channel"
    r"|format|encoding|mode|level|tier|effort|speed|version|model|provider|agent|author|sender|recipient|source|origin"
    r"|caller|execution|namespace|scheduling|lang|language|locale|label|tags?|category|split|rating|score|weight|mask"
    r"|time|timestamp|ts|date|at|created|updated|age|duration|cwd|branch|slug|session|subtype)"
    r"|(stop|finish|done|block)_(reason|sequence)s?|(model|toolset|agent)_name"
)
BOOKKEEPING_OBJECT = re.compile(
    r"(.*_)?(meta|metadata|usage|options|config|internal|extras|caller|container|diagnostics|ratings|feedback)"
    r"|(.*_)?(cache|signature|encrypted|redacted)(_.*)?|annotations|citations|stop_details|media_resolution"
)
"""Keys under which every single word is bookkeeping, at any depth, unless it lies under a `TEXT_KEY`."""
TEXT_KEY = re.compile(
    r"(.*_)?(text|content|message|reasoning|thinking|summary|prompt|response|input|output|result|stdout|stderr)"
)
TOKEN_LISTS = ("logprobs", "prompt_logprobs", "logprobs_result")
"""These spell the content a second time, with the tokens that were not sampled."""

WORD = re.compile(r"[!-~]*")
CLOCK_TIME = re.compile(r"(\w{3,9},? ){0,2}[\d ,./-]*(\w{3,9} \d{4} )?\d\d?:\d\d[\d:. +-]*[A-Z]{0,4}")
NEVER_TEXT = re.compile(r"[\da-fA-F]{8}-?([\da-fA-F]{4}-?){3}[\da-fA-F]{12,}|\d{4}-\d\d-\d\d[T ][\d:.+-]+Z?|gAAAAA\S+")
"""UUIDs, hashes, ISO times and Fernet ciphertext."""
ENCODED = re.compile(r"data:[\w/+.-]+;base64,.*|(?=.*\d)(?=.*[A-Z])[A-Za-z\d+/_-]{400,}=*", re.DOTALL)

MEDIA_KIND = re.compile(
    r"(input_|output_|computer_)?(image|audio|video|file|document|screenshot)"
    r"(_url|_file|_pil|_embeds|_data|_reference|_generation_call)?|container_upload"
)
MEDIA_KEY = re.compile(r"(input_)?(audio|image|video)s?(_url)?|inline_data|file_data|bytes|base64|s3_location")


@lru_cache(maxsize=4096)
def key_name(key: str) -> str:
    """One spelling of a key or a type: `toolCallId`, `tool-call-id` and `Tool call ID` are `tool_call_id`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", key)).strip("_").casefold()


def kind_of(part: dict[str, Any]) -> str:
    """An object's `type`, or an empty string."""
    kind = part.get("type")
    return key_name(kind) if isinstance(kind, str) else ""


def is_word(text: str) -> bool:
    """Scripts without spaces are not ASCII, so their sentences are not taken for words."""
    return WORD.fullmatch(text.strip()) is not None


def is_bookkeeping_key(key: str) -> bool:
    return bool(BOOKKEEPING_KEY.fullmatch(key_name(key)) or BOOKKEEPING_OBJECT.fullmatch(key_name(key)))


def without(fields: dict[str, Any], *keys: str) -> dict[str, Any]:
    """The other fields that have a value. Arrow and the SDKs fill the keys that an object lacks with None."""
    return {key: value for key, value in fields.items() if value is not None and key not in keys}


def objects_under(holder: dict[str, Any], *keys: str) -> list[dict[str, Any]]:
    """The objects in the lists under these keys."""
    lists = [holder[key] for key in keys if isinstance(holder.get(key), list)]
    return [item for items in lists for item in items if isinstance(item, dict)]


def texts_in(value: Any, key: str = "", in_bookkeeping: bool = False) -> Iterator[str]:
    """Each text in a value of any shape. `key` is the key that holds the value."""
    name = key_name(key)
    if name in TOKEN_LISTS:
        return
    in_bookkeeping = bool(BOOKKEEPING_OBJECT.fullmatch(name)) or (in_bookkeeping and not TEXT_KEY.fullmatch(name))
    if isinstance(value, list):
        for item in value:
            yield from texts_in(item, key, in_bookkeeping)
    elif isinstance(value, dict):
        if not in_bookkeeping:
            refuse_media(value)
        for inner, item in without_ciphertext(value).items():
            yield from texts_of_field(inner, item, in_bookkeeping)
    elif isinstance(value, str) and value.strip() and not NEVER_TEXT.fullmatch(value):
        is_short_time = len(value) < 40 and CLOCK_TIME.fullmatch(value)
        if (in_bookkeeping or BOOKKEEPING_KEY.fullmatch(name)) and (is_word(value) or is_short_time):
            return
        if ENCODED.fullmatch(value):
            raise not_text(key)
        yield value


def texts_of_field(key: str, value: Any, in_bookkeeping: bool = False) -> Iterator[str]:
    """The texts of a value, after its key if that is a sentence itself."""
    if len(key.split()) > 2 or not key.isascii():
        yield key
    yield from texts_in(value, key, in_bookkeeping)


def without_ciphertext(part: dict[str, Any]) -> dict[str, Any]:
    """An object that calls itself redacted or encrypted holds ciphertext in the place of its text."""
    if part.get("redacted") is not True and not re.search("redacted|encrypted", kind_of(part)):
        return part
    return without(part, *(key for key in ("data", "reasoning") if is_word(str(part.get(key)))))


def is_media(part: dict[str, Any]) -> bool:
    """Whether an object's type says that it is an image, a sound, a video or a file that is not given as text."""
    if kind_of(part) in ("blob", "uri", "binary", "media"):  # a tool's data may have these types too
        return not {"modality", "mime_type", "media_type"}.isdisjoint(map(key_name, part))
    if not MEDIA_KIND.fullmatch(kind_of(part)):
        return False
    source = part.get("source") or part.get("document")
    is_text = isinstance(source, dict) and kind_of(source) in ("text", "content", "") and "bytes" not in source
    return not (kind_of(part) == "document" and is_text)


def refuse_media(fields: dict[str, Any]) -> None:
    if is_media(fields):
        raise not_text(fields["type"])
    for key, value in fields.items():
        if value and isinstance(value, str | list | dict):
            if MEDIA_KEY.fullmatch(key_name(key)):
                raise not_text(key)
            if key_name(key) in ("mime_type", "media_type") and re.match(r"(?!text/)\w+/(?!json)", str(value)):
                raise not_text(value)


def not_text(what: Any) -> ProbelineError:
    return ProbelineError(
        f"a message holds {show(what)}, which is not text and could not be monitored. Replace it with text"
    )
