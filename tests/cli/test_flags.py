import re
import shlex
from pathlib import Path

import pytest
from cyclopts import UnknownOptionError

from probeline.cli import make_app

ROOT = Path(__file__).parents[2]


def parse(line):
    return make_app().parse_args(shlex.split(line, comments=True), exit_on_error=False, print_error=False)


def test_every_command_in_the_docs_parses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = re.search(r"```toml\n(.*?)```", (ROOT / "docs/deployment.md").read_text("utf-8"), re.DOTALL)
    Path("serve.toml").write_text(settings[1])
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]
    blocks = [
        block for page in pages for block in re.findall(r"```(?:sh|bash)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    ]
    lines = re.findall(r"^(?:\w+=\S+ )?probeline ([a-z][^|>\n]*)", "".join(blocks).replace("\\\n", ""), re.MULTILINE)
    assert len(lines) > 30
    assert [parse(line)[0].__name__ for line in lines] == [line.split()[0] for line in lines]


@pytest.mark.parametrize(
    "line",
    [
        *("serve p --ray auto", "serve p --no-cache", "serve p --input-price 1", "serve p --output-price 1"),
        *("tune d -o f --ray auto", "compare d -o f --arch-options.heads 2"),
    ],
)
def test_a_flag_that_would_do_nothing_does_not_exist(line):
    with pytest.raises(UnknownOptionError):
        parse(line)
