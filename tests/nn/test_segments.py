import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from probeline.nn.segments import Segments, ranges

seeded = settings(max_examples=25, derandomize=True, deadline=None, database=None)


@seeded
@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.sampled_from([-100.0, 0.0, 100.0]))
def test_reductions_equal_a_loop_over_rows(lengths, offset):
    rows = Segments.of(lengths)
    values = torch.randn(rows.tokens, 2, 3, generator=torch.Generator().manual_seed(0)) + offset
    parts = values.split(lengths)
    torch.testing.assert_close(rows.sum(values), torch.stack([part.sum(0) for part in parts]))
    assert torch.equal(values.gather(0, rows.argmax(values)), torch.stack([part.amax(0) for part in parts]))
    assert rows.row.tolist() == [at for at, length in enumerate(lengths) for _ in range(length)]


@seeded
@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 5)), min_size=1))
def test_ranges(pairs):
    assert ranges(*np.array(pairs).T).tolist() == [at for start, count in pairs for at in range(start, start + count)]
