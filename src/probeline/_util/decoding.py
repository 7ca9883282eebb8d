"""Turning the bytes of a user's file into text."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from probeline._util.errors import ProbelineError
from probeline._util.progress import log

BLOCK_BYTES = 1 << 18
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
REFUSED_ENCODINGS = ("cp1251", "cp1253", "cp932", "cp949", "gb18030")
"""Named to chardet only so that it does not take them for Windows-1252."""
# What é, a curly quote and an emoji in UTF-8 become in Windows-1252.
MOJIBAKE = re.compile("[ÂÃ][\xa1-\xba]|â€|ðŸ")
REMEDY = "Save the file as UTF-8."


def decode(blocks: Iterable[bytes], name: str) -> Iterator[str]:
    """The text of each block as it comes, with every line end as \\n.

    UTF-8 and Windows-1252 agree on ASCII, so the first block that holds another byte settles the encoding.
    """
    encoding, line = "ascii", 1
    decoder = codecs.getincrementaldecoder(encoding)()
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    blocks = filter(None, blocks)
    for block in chain(blocks, [b""]):
        if encoding == "ascii" and not block.isascii():
            for _ in range(3):  # A block may end inside its only character that is not ASCII.
                block += b"" if block[-1:].isascii() else next(blocks, b"")
            encoding = _encoding(block, name)
            decoder = codecs.getincrementaldecoder(encoding)()
        try:
            text = newlines.decode(decoder.decode(block, final=not block), final=not block)
        except UnicodeDecodeError as error:
            yield (text := newlines.decode(error.object[: error.start].decode(error.encoding), final=True))
            line += text.count("\n")
            began = "Windows-1252" if encoding == "cp1252" else error.encoding.upper()
            raise ProbelineError(f"{name}, line {line}: this is not {began}, as the text before is. {REMEDY}") from None
        if encoding == "cp1252" and (found := MOJIBAKE.search(text)):
            line += text.count("\n", 0, found.start())
            raise ProbelineError(f"{name}, line {line}: this is UTF-8, but other parts of the file are not. {REMEDY}")
        line += text.count("\n")
        yield text


def _encoding(block: bytes, name: str) -> str:
    import chardet

    found = chardet.detect(
        block, include_encodings=ENCODINGS + REFUSED_ENCODINGS, no_match_encoding="utf-8", max_bytes=len(block)
    )["encoding"]
    encoding = codecs.lookup(found or "utf-8").name
    if encoding not in ENCODINGS:
        raise ProbelineError(f"{name} is not UTF-8, UTF-16 or Windows-1252: it looks like {found}. {REMEDY}")
    if encoding == "cp1252":
        log.info("%s is not UTF-8, and is read as Windows-1252.", name)
    return encoding
