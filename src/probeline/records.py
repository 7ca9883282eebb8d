"""Reading the JSON records of stores and probes back into their dataclasses."""

from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from probeline.errors import ProbelineError

T = TypeVar("T")


def parse_record(kind: type[T], content: str | bytes, place: object) -> T:
    try:
        return TypeAdapter(kind).validate_json(content, strict=True)
    except ValidationError as error:
        problems: dict[str, Any] = {".".join(map(str, each["loc"])): each for each in error.errors()}
        if type(version := problems.get("version", {}).get("input")) is int and version > 1:
            raise ProbelineError(f"{place} has format version {version}. Upgrade probeline to open it.") from error
        field, problem = next(iter(problems.items()))
        raise ProbelineError(f"{place} is damaged: {field or 'its record'}: {problem['msg']}.") from error
