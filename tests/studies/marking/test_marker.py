"""The LLM here is scripted: no model that runs in a test can follow the request."""

import json

import pytest

import probeline
from probeline import ProbelineError
from probeline.cli import main
from probeline.data import Mark, read_rows
from tests.llm.scripted import completion, scripted


def chat(name, response):
    return {
        "id": name,
        "messages": [{"role": "user", "content": "A test?"}, {"role": "assistant", "content": response}],
    }


ROWS = [chat("a", "Use x < 3 here. I think that this is a test. Bye."), chat("b", "Plain words."), chat("c", "More.")]


def texts(row):
    return [row.messages[mark.message].text[mark.start : mark.end] for mark in row.marks]


def test_a_regular_expression_marks_responses_only():
    assert texts(probeline.mark(ROWS, regex="test").rows[0]) == ["test"]
    assert texts(probeline.mark(ROWS, regex="test", scope="all").rows[0]) == ["test", "test"]
    marked = probeline.mark(ROWS, regex="think|test", whole_sentences=True)
    assert texts(marked.rows[0]) == ["I think that this is a test."] and marked.unmarked == ["b", "c"]


def test_the_command_lists_all_that_it_could_not_place(tmp_path, capsys):
    (tmp_path / "rows.json").write_text(json.dumps(ROWS))
    listed = {
        "a": ["I think this is a test.", "Nothing like it."],
        "b": {"note": "x", "found": [{"start": 0, "end": 5, "weight": 2}]},
        "z": [],
    }
    (tmp_path / "s.json").write_text(json.dumps(listed))
    main(["mark", f"{tmp_path}/rows.json", "--sentences", f"{tmp_path}/s.json", "-o", f"{tmp_path}/out.jsonl"])
    said = capsys.readouterr().out
    for part in ("not placed: 'Nothing like it.'", "placed on 'I think that", "marks: 'c'", "without a row: 'z'"):
        assert part in said
    rows = read_rows(tmp_path / "out.jsonl", labels="optional")
    assert texts(rows[0]) == ["I think that this is a test."] and rows[1].marks == (Mark(1, 0, 5, 2),)
    assert rows[1].key == read_rows(ROWS, labels="optional")[1].key


def test_an_llms_graded_sentences_and_its_failures():
    def answer(prompt):
        if "More." in prompt:
            return completion('{"sentences": [', finish="length")
        listed = [{"text": "Use x &lt; 3 here.", "grade": 1}] if "x &lt; 3" in prompt else []
        return json.dumps({"sentences": listed})

    with scripted(answer) as server:
        marked = probeline.mark(ROWS, concept="maths", graded=True, llm="m", endpoint=server.url, no_cache=True)
    assert marked.rows[0].marks == (Mark(1, 0, 15, 1 / 3),)
    assert marked.unmarked == ["b", "c"] and marked.failed == [("c", "cut off")]
    assert all(each["response_format"]["type"] == "json_schema" for each in server.asked)
    with scripted(lambda _: "Sure!") as server, pytest.raises(ProbelineError, match="no usable answer"):
        probeline.mark(ROWS, concept="maths", llm="m", endpoint=server.url, no_cache=True)


def test_a_store_is_marked_in_place_and_keeps_its_marks(tiny_model, tmp_path):
    probeline.extract(ROWS, tmp_path, model=tiny_model)
    for regex, wanted in (("test", [["test"], [], []]), ("Plain", [[], ["Plain"], []])):
        main(["mark", str(tmp_path), "--regex", regex, "-o", str(tmp_path)])
        assert list(map(texts, probeline.Store.open(tmp_path).rows)) == wanted
    with pytest.raises(ProbelineError, match="leaves unmarked"):
        probeline.extract(ROWS, tmp_path, model=tiny_model)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "line 1: this is not valid JSON"),
        ('["x"]\n["y"]\n["z",]', "line 3: this is not valid JSON"),
        ('[{"id": "c", "s": []}, {"s": [[0, 5]]}, {"id": "b", "s": []}]', 'entry 1 has no "id"'),
        ('{"q": []}', "names no row"),
        ("[[]]", "1 entries for 3 rows"),
        ('{"b": [{"start": 3, "end": 99}]}', "has 12 characters"),
        ('{"b": [[-1, 3]]}', "-1 to 3 does not lie"),
        ('{"b": [[3, 3]]}', "3 to 3 does not lie"),
        ('{"b": [{"text": "Plain", "weight": NaN}]}', "above 0"),
        ('{"b": [{"text": "Plain", "weight": -1}]}', "above 0"),
        ('{"b": {"x": [], "y": []}}', "--sentences-key"),
    ],
)
def test_bad_sentences(tmp_path, content, cause):
    (tmp_path / "s.json").write_text(content)
    with pytest.raises(ProbelineError, match=cause):
        probeline.mark(ROWS, sentences=tmp_path / "s.json")


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
@pytest.mark.parametrize(
    "content",
    [
        '{"7": [{"text": "boat", "weight": 0.5}]}',
        '[{"id": 8, "found": []},\r\n {"id": 7, "found": [{"Start": 4, "End": 8, "Weight": 0.5}]}]',
        '\ufeff{"ID": 8.0, "found": []}\n\n{"ID": 7.0, "found": [{"Text": "boat", "Weight": 0.5}]}',
    ],
)
def test_sentences_as_people_save_them(tmp_path, content, suffix):
    (path := tmp_path / f"s{suffix}").write_bytes(content.encode())
    rows = probeline.mark([{"id": 7, "text": "red boat"}, {"id": 8, "text": "green boat"}], sentences=path).rows
    assert [row.marks for row in rows] == [(Mark(0, 4, 8, 0.5),), ()]


def test_a_marks_column_is_found_in_any_case():
    rows = read_rows([{"text": "abc", " Marks": '[{"start": 0, "end": 2}]'}], labels="optional")
    assert rows[0].marks == (Mark(0, 0, 2),)


def test_a_marks_column_is_checked_except_for_scoring():
    rows = [{"text": "abc", "marks": [{"start": 0, "end": 9}]}, {"text": "abd", "marks": 17}]
    with pytest.raises(ProbelineError, match="row 0: the span 0 to 9"):
        read_rows(rows, labels="optional")
    assert [(row.marks, list(row.extra)) for row in read_rows(rows, labels="ignore")] == [((), ["marks"])] * 2
