"""Filling a report's template, in which users' text stays text."""

import jinja2
from markupsafe import Markup

from probeline.evaluation import wording
from probeline.report import export


def fill(template: str, *packages: str, **content: object) -> str:
    """`template` is one of the report's, or of `packages`."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (*packages, "probeline.report")]),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (
        wording.percent,
        wording.percents,
        wording.decimal,
        wording.decimals,
        export.csv_link,
        export.json_link,
    )
    environment.filters.update({function.__name__: function for function in filters})
    return environment.get_template(template).render(content)


def _printable(value: object) -> object:
    return wording.readable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
