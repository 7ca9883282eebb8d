import numpy as np
import pytest
import torch

from probeline import ProbelineError, Store, import_activations

VALUES = np.random.default_rng(0).normal(size=(3, 5, 4))
MASK = np.array([[1, 1, 1, 0, 0], [0, 0, 0, 1, 1], [1, 1, 1, 1, 1]])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_padding_on_either_side_is_left_out(dtype, tmp_path):
    padded = np.where(MASK[..., None], VALUES, np.nan).astype(dtype)
    np.save(tmp_path / "x.npy", padded)
    import_activations(np.load(tmp_path / "x.npy", mmap_mode="r"), tmp_path / "s", mask=MASK, labels=[0, 1, 1])
    store = Store.open(tmp_path / "s")
    assert [row.label for row in store.rows] == [0, 1, 1]
    for at in range(3):
        np.testing.assert_allclose(store.activations(at), padded[at][MASK[at] == 1], rtol=1e-6)


def test_float16_near_its_limit_and_one_vector_a_row(tmp_path):
    store = import_activations(torch.full((2, 8), 60000, dtype=torch.float16), tmp_path)
    assert store.activations(1).tolist() == [[60000] * 8]


def test_layers_side_by_side(tmp_path):
    store = import_activations(list(torch.tensor(VALUES)), tmp_path, layers=(3, 7))
    np.testing.assert_allclose(store.select(layers=[7]).activations(2), VALUES[2, :, 2:], rtol=1e-6)


def test_equal_values_in_another_shape_are_other_rows(tmp_path):
    import_activations(VALUES, tmp_path)
    (tmp_path / "rows.jsonl").unlink()
    assert import_activations(VALUES.reshape(3, 10, 2), tmp_path).activations(0).shape == (10, 2)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite_name_their_row(bad, tmp_path):
    values = VALUES.astype(np.float16)
    values[1, 2, 3] = bad
    with pytest.raises(ProbelineError, match=r"Row b has .* not finite"):
        import_activations(values, tmp_path, ids=["a", "b", "c"])


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (VALUES, {"mask": np.where(MASK, 0, -1e9)}, "Row 0 needs a mask"),
        (VALUES[:, 0], {"mask": np.ones((3, 4))}, "Row 0 needs a mask"),
        (VALUES, {"mask": MASK[:2]}, "The mask must be"),
        (VALUES, {"mask": MASK * 0}, "at least one token"),
        (VALUES, {"layers": (7, 3)}, "must ascend"),
        (VALUES, {"layers": (1, 2, 3)}, "cannot hold 3 layers"),
        (VALUES, {"labels": [0, 1]}, "labels"),
        ([VALUES[0], VALUES[1, :, :2]], {}, "Row 1 has activations of shape"),
        (["text"], {}, "Row 0 is not an array"),
        ([], {}, "Activations must be"),
    ],
)
def test_bad_arrays(values, options, message, tmp_path):
    with pytest.raises(ProbelineError, match=message):
        import_activations(values, tmp_path, **options)
