"""Rendering the HTML templates, with users' text escaped."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import jinja2
from markupsafe import Markup

from probeline.evaluation import formatting
from probeline.report import export

PageKind = Literal["index", "row"]


def render_report(template: str, **content: object) -> str:
    """A page without scripts. Invisible characters in its text are spelled out."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("probeline.report"),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (
        formatting.percent,
        formatting.percents,
        formatting.decimal,
        formatting.decimals,
        export.csv_link,
        export.json_link,
    )
    environment.filters.update({function.__name__: function for function in filters})
    return environment.get_template(template).render(content)


def render_content(template: str, **content: object) -> Markup:
    """What `render_report` would put inside the page, to go inside another."""
    return Markup(render_report(template, **content, frame="content_only.html"))


def _printable(value: object) -> object:
    return formatting.readable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def render_token_page(kind: PageKind, title: str, data: dict[str, Any]) -> str:
    """One HTML file that needs no other, makes no request and can run no script but its own."""
    script, digest = _token_script(kind)
    return (
        _token_environment().get_template(f"{kind}.html").render(title=title, data=data, script=script, digest=digest)
    )


@cache
def _token_environment() -> jinja2.Environment:
    folders = ("templates/tokens", "templates")
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader("probeline.report", folder) for folder in folders])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


@cache
def _token_script(kind: PageKind) -> tuple[Markup, str]:
    parts = ("common", "index") if kind == "index" else ("common", "tokens", "charts", "row")
    folder = files("probeline.report") / "templates" / "tokens"
    script = "\n".join((folder / f"{part}.js").read_text("utf-8") for part in parts)
    return Markup(script), base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
