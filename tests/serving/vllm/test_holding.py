import pytest

from probeline.serving.vllm.holding import Holding
from probeline.serving.vllm.notes import Report, Ticket


def report(read, alarm=None, failed=False):
    return Report(prompt_logit=0, peak=0, alarm=alarm, read=read, failed=failed)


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
    holding = Holding(Ticket(read=b"", follows="follows" in mode, shadow="shadow" in mode), limit=3)
    releases = [holding.add(token, *step) for token, step in enumerate(steps)]
    assert [token for each in releases for token in each.outputs] == released
    assert [each.ending for each in releases] == [None] * (len(steps) - 1) + [ending]
