import pytest

from probeline import ProbelineError
from probeline.demo.run import run_demo


@pytest.mark.parametrize("name", ["rows.jsonl", "rolling.probe", "report.html"])
def test_a_users_file_is_not_replaced(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ProbelineError, match=name):
        run_demo(tmp_path, "any")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
