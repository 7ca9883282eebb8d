"""Filling the templates. A user's text enters a page only as JSON, which the script sets as text."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import jinja2
from markupsafe import Markup

Kind = Literal["index", "row"]


def render(kind: Kind, title: str, data: dict[str, Any]) -> str:
    """One HTML file that needs no other, makes no request and can run no script but its own."""
    script, digest = _script(kind)
    return _environment().get_template(f"{kind}.html").render(title=title, data=data, script=script, digest=digest)


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(f"probeline.{name}") for name in ("pages", "report")])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


@cache
def _script(kind: Kind) -> tuple[Markup, str]:
    parts = ("common", "index") if kind == "index" else ("common", "tokens", "charts", "row")
    folder = files("probeline.pages") / "templates"
    script = "\n".join((folder / f"{part}.js").read_text("utf-8") for part in parts)
    return Markup(script), base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
