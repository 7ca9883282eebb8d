"""Running the Python examples of the docs."""

import re
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/**/*.md", "examples/**/README.md")
    for path in ROOT.glob(pattern)
)
LLM, SERVER = "http://127.0.0.1:8080/v1", "http://127.0.0.1:8000"
"""Where the docs expect an LLM, and probeline's own server."""
BLOCK = re.compile(r"^ *``` ?py\w*[^\n]*\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def python_of(page):
    """All the Python on a page, as one program."""
    return "\n".join(map(dedent, BLOCK.findall((ROOT / page).read_text("utf-8"))))


def run_page(page, replaced=None):
    """Run a page's Python, with models, files and addresses `replaced` by the test's own, and give its variables."""
    code, replaced, names = python_of(page), replaced or {}, {}
    assert code, f"{page} has no Python."
    for address in re.findall(r"https?://[^\s\"']+", code):
        assert address.startswith(tuple(replaced)), f"{page} would contact {address}, which the test did not start."
    for written, used in replaced.items():
        code = code.replace(written, str(used))
    exec(compile(code, str(page), "exec"), names)
    return names
