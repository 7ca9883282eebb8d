import json
import resource
import stat

import openai
import pytest

from probeline.serving.audit import AuditLog
from tests.serving.running import BOAT, running

WHOLE = b'{"id": "one", "flagged": false}'


def test_a_write_that_fails_half_way_leaves_whole_lines_in_a_private_file(tiny_probe, tmp_path):
    log, limits = tmp_path / "log", resource.getrlimit(resource.RLIMIT_FSIZE)
    log.touch()
    log.chmod(0o644)
    with running(tiny_probe, audit=log, audit_text=True, no_chat=True) as server:
        names = [server.client.moderations.create(input=BOAT * 1000).id]
        resource.setrlimit(resource.RLIMIT_FSIZE, (log.stat().st_size + 40, limits[1]))
        try:
            with pytest.raises(openai.InternalServerError):
                server.client.moderations.create(input=BOAT)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        names.append(server.client.moderations.create(input=BOAT).id)
    assert [json.loads(line)["id"] for line in log.read_text().splitlines()] == [f"{name}-0" for name in names]
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("found", "kept"),
    [
        (WHOLE + b"\n" + WHOLE[:20], [WHOLE]),
        (WHOLE[:3], []),
        (WHOLE + b"\n", [WHOLE]),
        (WHOLE, [WHOLE]),
        (b"my notes", [b"my notes"]),
    ],
)
def test_a_restart_removes_a_cut_record_and_nothing_else(tmp_path, found, kept):
    (tmp_path / "log").write_bytes(found)
    AuditLog(tmp_path / "log", with_text=False).write("chat", "two", {"reason": "below threshold"}, ())
    *before, new = (tmp_path / "log").read_bytes().splitlines()
    assert (before, json.loads(new)["id"]) == (kept, "two")
