"""Bundled, model-written text on everyday subjects, for building long rows and dialogues around a request."""

from importlib.resources import files


def paragraphs() -> list[str]:
    """Stories, minutes, instructions, code and tables, some not in English."""
    return _read("filler").split("\n\n")


def exchanges() -> list[list[str]]:
    """Each is a question and its answer."""
    return [line.split(" | ") for line in _read("exchanges").split("\n")]


def replies() -> list[str]:
    """What an assistant could say after any request, without answering it."""
    return _read("replies").split("\n")


def _read(name: str) -> str:
    return (files("probeline.data") / "text" / f"{name}.txt").read_text(encoding="utf-8").strip()
