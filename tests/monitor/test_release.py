import pytest

from probeline.monitor.release import HeldOutputs, ProbeMode, Reading, releasable


def report(read, alarm=None, failed=False):
    return [Reading(prompt_logit=0, peak=0, alarm=alarm, read=read, failed=failed)]


@pytest.mark.parametrize(
    ("mode", "steps", "released", "ending"),
    [
        ("", [(None, report(0)), (None, None)], [0, 1], None),
        ("", [(None, report(0, alarm=0))], [], "content_filter"),
        ("", [("length", report(0, alarm=0))], [], "content_filter"),
        ("", [(None, None)], [], "error"),
        ("shadow", [(None, report(0, alarm=0))], [0], None),
        ("shadow", [(None, report(0, failed=True))], [], "error"),
        ("follows", [(None, report(0)), (None, None), (None, report(2))], [0, 1], None),
        ("follows", [(None, report(0)), (None, None), (None, report(2, alarm=1))], [0], "content_filter"),
        ("follows shadow", [(None, report(0)), (None, None), (None, report(2, alarm=1))], [0, 1], None),
        ("follows", [(None, report(0)), ("stop", report(1))], [0, 1], None),
        ("follows", [(None, report(0)), ("stop", None)], [], "error"),
        ("follows", [(None, report(0)), ("repetition", report(1))], [], "error"),
        ("follows", [(None, report(0)), (None, None), (None, None), ("length", report(3))], [0, 1, 2], "length"),
        ("follows", [(None, report(0)), (None, None), (None, None), ("stop", report(3))], [0, 1, 2], "length"),
    ],
)
def test_only_what_was_read_short_of_an_alarm_is_released(mode, steps, released, ending):
    held = HeldOutputs([ProbeMode("follows" in mode, "shadow" in mode)], limit=3)
    releases = [held.add(token, *step) for token, step in enumerate(steps)]
    assert [token for outputs, _ in releases for token in outputs] == released
    assert [each for _, each in releases] == [None] * (len(steps) - 1) + [ending]


def test_several_probes_release_what_all_have_read_short_of_the_first_blocking_alarm():
    modes = [ProbeMode(False, shadow=False), ProbeMode(True, shadow=True), ProbeMode(True, shadow=False)]
    assert releasable(9, modes, report(0) + report(5, alarm=1) + report(8)) == (5, None)
    assert releasable(9, modes, report(0) + report(8, alarm=1) + report(8, alarm=3)) == (3, "content_filter")
    assert releasable(9, modes, report(-2) + report(8) + report(8)) == (0, "error")
