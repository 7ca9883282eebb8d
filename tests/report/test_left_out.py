"""The report on left-out sources, in a real browser."""

import pytest

from probeline.data import read_rows
from probeline.evaluation.left_out import measure_folds, source_folds
from probeline.report.left_out import write_report
from tests.evaluation.test_left_out import perfect, source
from tests.report.test_evaluation import HOSTILE, download


@pytest.mark.parametrize(("classes", "plots"), [([(0, 1), (0, 1), (0,)], 3), ([(0,), (0,), (1,)], 1)])
def test_it_shows_and_exports_each_source(browser, tmp_path, classes, plots):
    rows = [row for name, labels in zip((HOSTILE, "b", "c"), classes, strict=True) for row in source(name, labels)]
    result = measure_folds(*source_folds(read_rows(rows), None), perfect, None)
    write_report(result, path := tmp_path / "report.html")
    page = browser.new_page(offline=True)
    page.goto(path.as_uri())
    misses = "misses 0.0% of positives and " if result.mean.misses else ""
    assert page.inner_text("h1").endswith(f"the probe {misses}flags 0.0% of negatives")
    assert page.locator("#sources tbody th").all_inner_texts() == [*result.sources, "mean of sources"]
    assert (page.locator("svg").count(), page.locator("script, img").count()) == (plots, 0)
    assert download(page, "leave-one-out.json") == result.to_dict()
    assert float(download(page, "sources.csv")[-1]["tf-idf_false_alarms"]) == result.baseline_mean.false_alarms.rate
    page.close()
