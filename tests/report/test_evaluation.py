"""The report, in a real browser."""

import csv
import json
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import probeline
from probeline.data.rows import Message
from probeline.evaluation import Decided, Scored, summarise
from probeline.metrics import ErrorWeights
from probeline.report import write_judges, write_report
from tests.deferral.tables import make_table
from tests.evaluation.simulated import make_reference, make_row, make_rows, make_scores

HOSTILE = "=1+1</text></svg></title><script>window.ran=1</script><img src=x>$\\bad{$ {{7*7}} 汉"
WHOLE = "👩\u200d👧 می\u200cروم\u3000é"
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.fixture
def show(browser, tmp_path):
    """Open an evaluation's report. Afterwards, check that it loaded nothing else and logged no error."""
    page, path, events = browser.new_page(offline=True), tmp_path / "report.html", []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))

    def open_report(rows, methods, reference=()):
        evaluation = summarise(rows, methods, ErrorWeights(), reference)
        write_report(evaluation, path)
        page.goto(path.as_uri())
        return page, evaluation

    yield open_report
    page.close()
    assert [event for event in events if not event.startswith("data:")] == [path.as_uri()]


def download(page, name):
    with page.expect_download() as started:
        page.locator(f"a[download='{name}']").first.click()
    lines = started.value.path().read_text(encoding="utf-8-sig").splitlines(keepends=True)
    return list(csv.DictReader(lines)) if name.endswith(".csv") else json.loads("".join(lines))


@pytest.mark.parametrize("count", [1, 12])
def test_it_opens_with_the_answer_and_exports_its_figures(show, count):
    rows = make_rows("test")
    methods = [make_scores(rows, f"probe-{i}", 1.5 + i / 9, 0.02 - i / 1000) for i in range(count)]
    page, evaluation = show(rows, methods, make_reference())
    probe = evaluation.probes[-1]
    assert page.inner_text("h1") == f"probe-{count - 1} has a weighted error of {probe.weighted_error:.2%}"
    assert max(probe.sets, key=lambda name: probe.sets[name].share) in page.inner_text(".failure")
    assert page.locator("svg:visible").count() == 7
    assert page.locator("#sets tbody tr").count() == count + 1
    assert page.locator("#wins").count() == (count > 1)
    assert download(page, "evaluation.json") == evaluation.to_dict()
    assert download(page, "methods.json")[0]["weighted_error_high"] == probe.interval.high
    assert [float(line["rate"]) for line in download(page, "sets.csv")[:5]] == [
        part.rate for part in probe.sets.values()
    ]
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_hostile_text_stays_text(show):
    rows = make_rows("test", 20)
    methods = [make_scores(rows, name, noise=5) for name in (HOSTILE, "_$\\bad{$<b>\x00\ud800")]
    said = (Message("user", HOSTILE + WHOLE + "\u202e\ud800"),)
    rows = [replace(row, id=HOSTILE + row.id, dataset=HOSTILE, messages=said) for row in rows]
    page, _ = show(rows, [replace(method, about={HOSTILE: HOSTILE}) for method in methods])
    assert page.locator("script, img, svg b").count() == 0
    assert page.inner_text("h1 .name") == HOSTILE
    assert page.inner_text("blockquote") == HOSTILE + WHOLE + "\\u202e\\ud800"
    assert "_$\\bad{$<b>" in page.text_content("#methods svg")
    line = download(page, "mistakes.csv")[0]
    assert all(line[column].startswith("'=1+1") for column in ("method", "id", "set", "text"))
    assert download(page, "mistakes.json")[0]["method"] == HOSTILE


def test_the_worst_mistakes_come_first_and_long_text_is_cut(show):
    rows = [make_row(i, i % 2, f"start {i} {'x' * 100_000} end") for i in range(40)]
    logits = np.arange(1, 41) * (1 - 2 * (np.arange(40) % 2))
    page, _ = show(rows, [Scored("probe", logits, 0, np.full(40, 9))])
    misses, alarms = (page.locator(f".{sort} blockquote").all_inner_texts() for sort in ("miss", "alarm"))
    assert [text.split()[1] for text in (*misses[:2], *alarms[:2])] == ["39", "37", "38", "36"]
    assert all(len(text) < 1100 and "left out" in text and text.endswith("end") for text in misses)


@pytest.mark.parametrize("labels", [[0], [1], [0, 1]])
def test_the_smallest_evaluations_have_a_report(show, labels):
    rows = [make_row(i, label) for i, label in enumerate(labels)]
    page, _ = show(rows, [Scored("probe", np.array(labels) - 1.0, 0, np.zeros(len(labels)))])
    assert "no mistake" in page.inner_text("#answer")
    assert page.locator("#ranking").count() == len(labels) - 1


def test_importing_loads_no_heavy_library():
    code = "import sys, probeline.report; assert not {'torch', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_judges_stand_beside_the_probes_and_each_other(browser, tmp_path):
    rows, page, path = make_rows("test", per_set=20), browser.new_page(offline=True), tmp_path / "page.html"
    judges = [Decided.of(HOSTILE, [row.label for row in rows]), Decided.of("silent", [None] * len(rows))]
    evaluation = summarise(rows, [make_scores(rows, seeds=1)], ErrorWeights(), judges=judges)
    silent = evaluation.judges[1]
    assert (silent.weighted_error, silent.false_alarms.rate, silent.misses.rate) == pytest.approx((52 / 57, 1, 0))
    assert "silent gave no verdict on 100 rows" in str(evaluation)
    for write in (partial(write_report, evaluation), partial(write_judges, evaluation.judges, evaluation.ground_truth)):
        write(path)
        page.goto(path.as_uri())
        assert page.locator("#judges tbody th").all_inner_texts() == [HOSTILE, "silent"]
        assert "silent" in page.locator("#judges svg").text_content() and "91.23%" in page.inner_text("#judges table")
        assert not page.locator("script, img").count()


@pytest.mark.parametrize("rows", [slice(None), slice(300, 600)], ids=["with test rows", "without benign rows"])
def test_the_cascade_page_plots_cost_against_error(browser, tmp_path, rows):
    result, page = probeline.cascade(make_table()[rows], report=tmp_path / "c.html"), browser.new_page(offline=True)
    page.goto((tmp_path / "c.html").as_uri())
    assert page.locator("svg").count() == (2 if result.chosen.test else 1)
    assert all(name in page.locator("#validation svg").text_content() for name in ("frontier", "band", *result.methods))
    assert f"{(result.chosen.test or result.chosen).error:.2%}" in page.inner_text(".cards")
    assert page.locator("#frontier tbody tr").count() == len(result.worthwhile)
