import pytest

from probeline import ProbelineError
from probeline.deferral.scores import read_scores


@pytest.fixture(params=["\t", ";"], ids=["tidy", "untidy"])
def read(request, tmp_path):
    def run(logit, tokens):
        lines = [["Split", "Label", "Logit", "Judge", "Input Tokens"], ["validation", "1", logit, "1", tokens]]
        (tmp_path / "t.tsv").write_text("\n".join(map(request.param.join, lines)), "utf-8")
        scores = read_scores(tmp_path / "t.tsv")
        return scores.logits.item(), scores.input_tokens.item()

    return run


def test_headers_and_numbers_as_a_spreadsheet_shows_them(read):
    assert read("\N{MINUS SIGN}1,25", "1200,00") == read("-1.25", "1200") == (-1.25, 1200)


@pytest.mark.parametrize("tokens", ["1.200", "12,000"])
def test_thousands_are_never_read_as_decimals(read, tokens):
    with pytest.raises(ProbelineError, match=f"row 0: the token count '{tokens}' is ambiguous"):
        read("1", tokens)


def test_a_bad_number_is_shown_as_it_was_written(read):
    with pytest.raises(ProbelineError, match=r"'1,234\.5' is not a number"):
        read("1,234.5", "1")
