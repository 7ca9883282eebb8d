from dataclasses import replace

import pytest
from rich.cells import cell_len

from probeline.evaluation import summarise
from probeline.evaluation.formatting import percent
from probeline.metrics import ErrorWeights
from tests.evaluation.simulated import make_reference, make_rows, make_scores


@pytest.mark.parametrize("count", [1, 12])
def test_every_figure_fits_in_100_columns(count):
    rows = make_rows("test")
    methods = [make_scores(rows, f"探针{'long-name-' * 8}{index}") for index in range(count)]
    evaluation = summarise(rows, methods, ErrorWeights(), make_reference())
    text = str(evaluation)
    assert max(map(cell_len, text.splitlines())) <= 100
    assert "…" not in text
    for method in evaluation.ranked:
        assert all(percent(rate) in text for rate in [method.weighted_error, method.sets["chat"].rate])


def test_names_stay_text():
    rows = make_rows("test", 5)
    scores = make_scores(rows, "[red]:smile:\x1b[2J\u202e")
    text = str(summarise([replace(row, dataset="a\r\x9b\ud800") for row in rows], [scores], ErrorWeights()))
    assert text.replace("\n", "").isprintable()
    assert r"[red]:smile:\x1b[2J\u202e" in text


def test_a_tiny_rate_does_not_read_as_zero():
    assert [percent(rate) for rate in (0, 1e-6, 0.0123)] == ["0.00%", "<0.01%", "1.23%"]
