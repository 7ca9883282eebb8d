import json
import random
from dataclasses import replace

import pytest
import safetensors.torch
import torch

import probeline
from probeline import Probe, ProbelineError
from probeline.architectures import ARCHITECTURES
from tests.tiny import make_model, toy_rows


@pytest.fixture(scope="module")
def arrays():
    random = torch.Generator().manual_seed(0)
    return [torch.randn(3 + at % 4, 6, generator=random) + at % 2 for at in range(30)], [at % 2 for at in range(30)]


@pytest.mark.parametrize(
    ("arch", "options"),
    [("ema", {"alpha": 0.25}), ("rolling:multimax", {"heads": 3, "window": 2}), ("gated-bipolar", {"gates": 5})],
)
def test_round_trip(arch, options, arrays, tmp_path):
    probe = probeline.train(*arrays, arch=arch, arch_options=options, seeds=2)
    probe.save(tmp_path / "a")
    loaded = Probe.load(tmp_path / "a")
    assert loaded.record == replace(probe.record, name="a", named_after_file=True)
    assert loaded.seen.tolist() == probe.seen.tolist()
    assert probeline.score(loaded, arrays[0]) == probeline.score(probe, arrays[0])
    loaded.save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_damage_is_an_error_that_names_the_file(tiny_probe, tmp_path):
    good, rng, path = tiny_probe.read_bytes(), random.Random(0), tmp_path / "hurt.probe"
    header = 8 + int.from_bytes(good[:8], "little")
    damaged = [b"", b"{}", good + b"\0", *(good[: rng.randrange(len(good))] for _ in range(20))]
    for end in [header] * 300 + [len(good)] * 50:
        content = bytearray(good)
        content[rng.randrange(end)] ^= 1 << rng.randrange(8)
        damaged.append(content)
    for content in damaged:
        path.write_bytes(content)
        with pytest.raises(ProbelineError, match=r"hurt\.probe"):
            Probe.load(path)


def test_other_safetensors_files_are_refused(tmp_path):
    safetensors.torch.save_file({"w": torch.zeros(1)}, tmp_path / "weights")
    with pytest.raises(ProbelineError, match="not a probe file"):
        Probe.load(tmp_path / "weights")


def test_a_newer_version_asks_for_an_upgrade(tiny_probe, tmp_path):
    with safetensors.safe_open(tiny_probe, "pt") as file:
        record = json.loads(file.metadata()["probeline"]) | {"version": 99, "threshold": {"new": "shape"}}
    safetensors.torch.save_file(
        safetensors.torch.load_file(tiny_probe), tmp_path / "new", {"probeline": json.dumps(record)}
    )
    with pytest.raises(ProbelineError, match=r"version 99\. Upgrade"):
        Probe.load(tmp_path / "new")


def test_another_model_of_the_same_width_is_refused(tiny_probe, tiny_model, tmp_path):
    other = str(make_model(tmp_path / "other", seed=1))
    store = probeline.extract(toy_rows(10, seed=5), tmp_path / "store", model=other)
    for verb in (probeline.score, probeline.evaluate, probeline.calibrate):
        for data, options in [(store, {}), (toy_rows(10, seed=5), {"model": other})]:
            if verb is probeline.calibrate and options:
                continue  # That moves the probe.
            with pytest.raises(ProbelineError) as error:
                verb(tiny_probe, data, **options)
            assert tiny_model in str(error.value)
            assert other in str(error.value)


def test_an_edited_architecture_is_refused(arrays, tmp_path, monkeypatch):
    class Mine(ARCHITECTURES["multimax"]):
        name = "mine"

    monkeypatch.setitem(ARCHITECTURES, "mine", Mine)
    probeline.train(*arrays, arch="mine", seeds=1).save(tmp_path / "mine")
    assert Probe.load(tmp_path / "mine").record.architecture == "mine"
    Mine.readout = lambda _, pooled: pooled.mean(-1)
    with pytest.raises(ProbelineError, match="another definition of mine"):
        Probe.load(tmp_path / "mine")
