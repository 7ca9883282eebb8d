"""The pages, in a real browser."""

import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import probeline
from probeline import Probe, ProbelineError
from probeline.cli import main
from probeline.data import Message, Row
from probeline.data.rows import Mark
from probeline.report.tokens import pages as pages_module
from tests.tiny import agent_rows, toy_rows

HOSTILE = "</script></title><script>window.ran=1</script><img src=x onerror=ran=1><!-- &amp; \"' {{7*7}}"
MIXED = "汉字 👩‍👩‍👧 🇯🇵 é\n\n  two\tlines\r\nمرحبا"


@pytest.fixture
def tab(browser, tmp_path):
    """Afterwards, checks that nothing outside the test's folder was asked for and that nothing went wrong."""
    page, events = browser.new_page(offline=True), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(str(error)))
    yield page
    page.close()
    harmless = ("data:", tmp_path.as_uri(), "Canvas2D: Multiple readback")  # the last comes of a test reading pixels
    assert [event for event in events if not event.startswith(harmless)] == []


@pytest.fixture(scope="module")
def by_layer(tiny_model, tmp_path_factory):
    """A store, and a linear probe for each of its layers."""
    folder = tmp_path_factory.mktemp("layers")
    store = probeline.extract(toy_rows(60), folder / "store", model=tiny_model, layers=[1, 2, 3])
    for layer in store.source.layers:
        probeline.train(store.select(layers=[layer]), arch="linear", seeds=1).save(folder / f"layer-{layer}.probe")
    return store, sorted(folder.glob("*.probe"))


def visit(tab, pages, folder, name="row-1.html"):
    tab.goto((pages.save(folder).parent / name).as_uri())
    tab.wait_for_selector("#text p span, tbody a")


def hovered(tab, word):
    """The token's position, logit and running logit."""
    tab.locator("#text p span", has_text=word).first.hover()
    found = re.search(r"token (\d+): probability \S+ logit (\S+), running (-?[\d.]+)", tab.inner_text("#tip"))
    return int(found[1]), float(found[2]), float(found[3])


def test_the_index_agrees_with_score_and_leads_to_each_row(tab, tiny_probe, tiny_model, tmp_path, capsys):
    rows = [row | {"label": 1 - row["label"]} if row["id"] == "r3" else row for row in toy_rows(12)]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    main(["show", str(tiny_probe), str(tmp_path / "rows.jsonl"), "-o", str(tmp_path / "out")])
    tab.goto(Path(capsys.readouterr().out.strip()).as_uri())
    scores = sorted(probeline.score(tiny_probe, rows), key=lambda each: -each.logit)
    assert tab.locator("tbody a").all_inner_texts() == [each.id for each in scores]
    shown = map(float, tab.locator("tbody td:nth-child(2)").all_inner_texts())
    assert list(shown) == pytest.approx([each.logit for each in scores], abs=0.02)
    tab.select_option("#sort", "error")
    assert tab.locator("tbody a").all_inner_texts() == probeline.show(tiny_probe, rows, sort="error").ids
    tab.fill("#find", "R3")
    tab.click("tbody a")
    assert tab.inner_text("h1") == "Row r3: false alarm"
    assert "zebra" in tab.locator("#windows button").first.inner_text()
    store = probeline.extract(rows[3:4], tmp_path / "store", model=tiny_model)
    trace, (token, *shown) = Probe.load(tiny_probe).trace(store.read(0)), hovered(tab, "zebra")
    assert shown == pytest.approx([trace.local[token], trace.running[token]], abs=0.02)
    tab.locator("#windows button").first.click()
    assert tab.locator(".here.won").count() == 1
    tab.click("text=all rows")
    assert tab.input_value("#sort") == "error"


def test_text_stays_text_and_marks_and_roles_show(tab, tiny_probe, tmp_path):
    messages = (Message("user", HOSTILE), Message("assistant", f"the red zebra sings {MIXED}"))
    row = Row(f"../{HOSTILE}", messages, extra={HOSTILE: HOSTILE}, marks=(Mark(1, 4, 13, 0.5),))
    pages = probeline.show({HOSTILE: tiny_probe}, [row])
    visit(tab, pages, tmp_path, "index.html")
    assert tab.inner_text("tbody a") == row.id
    tab.click("tbody a")
    tab.wait_for_selector(".marked:has-text('zebra')")
    assert tab.locator(".user p, .assistant p").all_text_contents() == [message.text for message in messages]
    assert {"汉", "👩‍👩‍👧", "🇯🇵", "é"} <= set(tab.locator(".assistant span").all_text_contents())
    assert tab.locator("#text .marked").all_text_contents() == [" red", " zebra"]
    assert tab.locator(".boundary + .assistant").count() == tab.locator(".boundary").count() == 1
    assert "<|im_end|>" in tab.locator(".template p").first.text_content()
    assert tab.locator(".facts div").last.text_content() == HOSTILE * 2
    assert tab.evaluate("[window.ran, document.images.length]") == [None, 0]
    hovered(tab, "zebra")
    assert "marked 0.5" in tab.inner_text("#tip")


def test_layers_switch_and_the_heat_map_shows_each(tab, by_layer, tmp_path):
    store, paths = by_layer
    visit(tab, probeline.show(paths[::-1], store, ids=["r1"]), tmp_path)
    assert tab.locator("#probe option").all_inner_texts() == ["layer 1", "layer 2", "layer 3"]
    for at, path in enumerate(paths):
        trace = Probe.load(path).trace(store.select(layers=[at + 1]).read(1))
        tab.select_option("#probe", str(at))
        token, *shown = hovered(tab, "zebra")
        assert store.rows[1].text[slice(*store.tokens(1)[token, 3:])] == " zebra"
        assert shown == pytest.approx([trace.local[token], trace.running[token]], abs=0.006)
        level = np.tanh(trace.local[token] / 2)
        wanted = 255 + (np.array([245, 140, 30] if level > 0 else [134, 187, 230]) - 255) * abs(level)
        place = {"x": (token + 0.5) / len(trace.local) * tab.locator("#heat").bounding_box()["width"], "y": 15 * at + 7}
        pixel = tab.evaluate("({x, y}) => [...heat.getContext('2d').getImageData(x, y, 1, 1).data]", place)[:3]
        assert pixel == pytest.approx(wanted, abs=1)
        zebra = tab.locator("#text span", has_text="zebra")
        assert zebra.evaluate("span => span.style.background") == f"rgb{tuple(pixel)}"
    tab.click("#heat", position=place | {"y": 7})
    assert (tab.input_value("#probe"), tab.text_content(".here")) == ("0", " zebra")
    before = zebra.get_attribute("style")
    tab.select_option("#scale", "red-green")
    assert zebra.get_attribute("style") != before


def test_a_long_row_is_all_there_and_is_coloured_where_it_is_seen(tab, by_layer, tmp_path):
    text = "the red boat " * 3000 + "zebra"
    visit(tab, probeline.show(by_layer[1][0], [text]), tmp_path)
    assert "".join(tab.locator(".user p").all_text_contents()) == text
    assert tab.locator("#text span").count() < 5000
    tab.keyboard.press("End")
    assert hovered(tab, "zebra")[0] == 9000


def test_a_notebook_displays_pages(tab, by_layer, tmp_path):
    pages = probeline.show(by_layer[1], by_layer[0], top=2)
    (tmp_path / "cell.html").write_text(f"<!doctype html><meta charset=utf-8>{pages._repr_html_()}", "utf-8")
    tab.goto((tmp_path / "cell.html").as_uri())
    tab.locator("summary").last.click()
    for at, name in enumerate(pages.ids):
        frame = tab.locator("iframe").nth(at).content_frame
        assert frame.locator("h1").inner_text().startswith(f"Row {name}:")
        frame.locator("#text span", has_text="zebra").hover()
        assert "logit" in frame.locator("#tip").inner_text()
        frame.locator("#running").click()
        assert frame.locator(".here").count() == 1
    assert pages[name]._repr_html_() in pages._repr_html_()


def test_activations_without_text(tab, tmp_path):
    labels = np.arange(40) % 2
    arrays = np.random.default_rng(0).normal(size=(40, 3, 8)) + labels[:, None, None]
    visit(tab, probeline.show(probeline.train(arrays, labels, arch="linear"), arrays, top=1), tmp_path)
    assert tab.locator(".tokens span").all_text_contents() == [" 0", " 1", " 2"]


def test_new_pages_replace_old_ones_and_nothing_else(by_layer, tmp_path, monkeypatch):
    store, (probe, *_) = by_layer

    def held():
        return {path.name: path.read_text("utf-8") for path in tmp_path.glob("[!.]*")}

    (tmp_path / "notes.html").write_text("mine")
    probeline.show(probe, store, tmp_path, top=3)
    pages = probeline.show(probe, store, tmp_path, top=1, split="test")
    before = held()
    assert set(before) == {"index.html", "row-1.html", "notes.html"}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(pages_module.content, "row_content", lambda *_: 1 / 0)
        pages.save(tmp_path)
    assert held() == before
    (tmp_path / "index.html").write_text("mine too")
    with pytest.raises(ProbelineError, match="would be lost"):
        probeline.show(probe, store, tmp_path)
    assert held() == before | {"index.html": "mine too"}


def test_probes_of_different_roles_share_a_page_and_keep_their_own_labels(tab, tiny_model, tmp_path):
    rows = [row | {"result": row["label"], "other": 1 - row["label"]} for row in agent_rows()]
    options = {"model": tiny_model, "arch": "linear", "seeds": 1}
    tool = probeline.train(rows, roles="tool", label_column="result", **options)
    user = probeline.train(rows, roles="user", label_column="other", **options)
    pages = probeline.show([tool, user], rows, ids=["a1", "a3"])
    visit(tab, pages, tmp_path)
    for name, role, label in (("result", "tool", "1"), ("other", "user", "0")):
        tab.select_option("#probe", label=name)
        coloured = tab.locator("#text p span[style*=rgb]").all_text_contents()
        assert "".join(coloured) == next(each["content"] for each in rows[1]["messages"] if each["role"] == role)
        assert tab.locator(".facts div:has(dt:text-is('label')) dd").inner_text() == label
    tab.select_option("#probe", label="result")
    token, logit, running = hovered(tab, "zebra")
    own = probeline.extract(rows[1:2], tmp_path / "store", model=tiny_model, roles="tool")
    at = [rows[1]["messages"][2]["content"][a:b] for a, b in own.tokens(0)[:, 3:]].index(" zebra")
    trace = tool.trace(own.read(0))
    assert token > at and [logit, running] == pytest.approx([trace.local[at], trace.running[at]], abs=0.05)
    tab.click("text=next")
    assert tab.inner_text("h1") == "Row a3: missed (nothing to read)"


def test_bad_requests(by_layer):
    store, (path, *_) = by_layer
    probe = Probe.load(path)
    other = replace(probe, record=replace(probe.record, source=replace(probe.record.source, window=64)))
    for probes, data, options, cause in [
        (probe, store, {"ids": ["r1", "nope"]}, "no row nope"),
        (probe, store, {"top": 0}, "at least 1"),
        (probe, ["the moon"], {"split": "test"}, "No row is left"),
        (probe, ["the moon"], {"sort": "error"}, "no labels"),
        ([probe, other], ["the moon"], {}, "same tokens"),
        (probe, store.select(layers=[3]), {}, "needs layers 1"),
    ]:
        with pytest.raises(ProbelineError, match=cause):
            probeline.show(probes, data, **options)


def test_the_docs(by_layer, tiny_probe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(by_layer[1][0].parent, "study")
    shutil.move("study/store", "store")
    shutil.copy(tiny_probe, "my.probe")
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in toy_rows(10)))
    text = (Path(__file__).parents[3] / "docs/pages.md").read_text("utf-8")
    for command in re.findall(r"^probeline (.*)", text, re.MULTILINE):
        words = shlex.split(command, comments=True)
        main([str(each) for word in words for each in (Path().glob(word) if "*" in word else [word])])
        assert Path(words[words.index("-o") + 1], "row-1.html").exists()
