import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probeline._util import files
from probeline._util.decoding import BLOCK_BYTES, decode
from probeline._util.errors import ProbelineError

MISLEADING = ['<meta charset="windows-1252">', "# coding: cp1251\n", "\x1b$B", "\0", "£5", "Ã©", "+AGE-", "plain "]
ASCII = b"plain words\n" * (BLOCK_BYTES // 6)


def read(content, size=BLOCK_BYTES):
    return "".join(decode((content[at : at + size] for at in range(0, len(content), size)), "rows.csv"))


@settings(derandomize=True, deadline=None, database=None, max_examples=500)
@given(st.lists(st.sampled_from(MISLEADING) | st.text(st.characters(codec="utf-8"))), st.integers(1, 200))
def test_valid_utf_8_is_always_read_as_utf_8(pieces, size):
    text = "".join(pieces).replace("\r", "").replace("\ufeff", "")
    assert read(text.encode(), size) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("words", ["José", "don’t", "£5", "Größe", "« café\xa0» – 3 €"])
def test_a_prompt_file_whose_first_accent_comes_early_or_late(tmp_path, encoding, words):
    for text in (f"Say {words}\n", f"{ASCII.decode()}Say {words}\n"):
        (tmp_path / "prompt.txt").write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert files.read_text(tmp_path / "prompt.txt") == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param("café\n".encode() + ASCII + b"caf\xe9 noir\n", "line 43692: this is not UTF-8", id="late"),
        (
            b"a\n" + "It’s the café\n".encode() + b"The caf\xe9 is near the station\n",
            "line 2: this is UTF-8, but other parts",
        ),
        ("Привет, как дела? Это проверка.\n".encode("cp1251"), "looks like Windows-1251"),
        ("a\nb\n".encode("utf-16")[:-1], "line 2: this is not UTF-16"),
    ],
)
def test_mixed_and_other_encodings_are_refused(content, message):
    with pytest.raises(ProbelineError, match=message):
        read(content)
