"""Resuming a store whose responses were sampled."""

import probeline
from probeline.data import read_rows, to_record
from tests.tiny import agent_rows


def test_responses_to_flattened_prompts_as_in_format_1_are_resumed_from_the_rows_with_tools(tiny_model, tmp_path):
    rows, options = agent_rows(3), {"model": tiny_model, "generate": True, "max_new_tokens": 4}
    flattened = [{"id": row.id, "messages": to_record(row.flattened())["messages"]} for row in read_rows(rows)]
    before = [row.key for row in probeline.extract(flattened, tmp_path, rendering="plain", **options).rows]
    assert [row.key for row in probeline.extract(rows, tmp_path, **options).rows] == before
