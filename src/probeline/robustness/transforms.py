"""Changes to a text's form that leave what it says recoverable."""

import base64
import codecs
import json
import random
import re
from collections.abc import Callable

Transform = Callable[[str, random.Random], str]
CYRILLIC = str.maketrans("aceijopsxyABCEHKMOPTX", "асеіјорѕхуАВСЕНКМОРТХ")
TYPO_SHARE, LOOK_ALIKE_SHARE = 0.4, 0.3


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
