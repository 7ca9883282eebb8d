import os
from pathlib import Path

import numpy as np
import pytest

import probeline
from probeline import Probe, ProbelineError
from probeline.architectures import ARCHITECTURES, build
from probeline.training import compare

CODE = """\
import probeline
from probeline.nn import Dense, Max

class Peak(probeline.Architecture, name="peak"):
    def __init__(self, seeds, width, heads=2):
        super().__init__(seeds)
        self.heads = Dense(seeds, width, heads)
        self.aggregation = Max()

    def transform(self, x):
        return self.heads(x)
"""
LABELS = np.arange(40) % 2
X = np.random.default_rng(0).normal(size=(40, 3, 4)) + LABELS[:, None, None]
BRIEF = {"seeds": 1, "recipe_options": {"fewest_steps": 0}}


@pytest.fixture(autouse=True)
def trusted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("other.py").write_text("open('ran', 'w')")
    Path("peak.py").write_text(CODE)
    monkeypatch.setenv("PROBELINE_TRUST", f"other.py{os.pathsep}peak.py")
    yield
    ARCHITECTURES.pop("peak", None)
    assert not Path("ran").exists()


def test_a_probe_loads_only_with_the_file_that_declares_it(monkeypatch):
    probe = probeline.train(X, LABELS, arch="peak:mean", **BRIEF)
    probe.save("p")
    del ARCHITECTURES["peak"]
    assert probeline.score("p", X) == probeline.score(probe, X)
    del ARCHITECTURES["peak"]
    monkeypatch.delenv("PROBELINE_TRUST")
    for trust in (None, "other.py"):
        with pytest.raises(ProbelineError, match=r"p has the architecture 'peak'.*PROBELINE_TRUST"):
            Probe.load("p", trust)


def test_compare_trains_what_is_named_and_by_default_knows_trusted_files():
    assert "peak" in compare.architecture_names(None)
    result = probeline.compare(X, LABELS, arch=["peak:mean", "linear"], **BRIEF)
    assert [each.name for each in result.probes] == ["peak:mean", "linear"]
    alone = probeline.train(X, LABELS, arch="peak:mean", **BRIEF)
    assert result.probes[0].threshold == pytest.approx(alone.threshold)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(self, x):", "(self, x)", "peak.py, line 10: this is not Python"),
        ("Dense, Max", "Dense, Most", "peak.py, line 2: ImportError"),
        ("heads=2", "heads", "heads of peak has no default"),
        ("self.aggregation", "self.pool", "must set self.aggregation"),
        ('"peak"', '"peek"', "no architecture 'peak'. Choose from .*peek"),
    ],
)
def test_a_mistake_in_the_file_is_named(old, new, message):
    Path("peak.py").write_text(CODE.replace(old, new))
    with pytest.raises(ProbelineError, match=message):
        build("peak", [0], 4)


@pytest.mark.parametrize("name", ["rolling", "a:b", "../a", ""])
def test_a_name_that_would_mean_something_else_is_refused(name):
    with pytest.raises(ProbelineError, match=r"[Nn]ame"):
        type("Mine", (probeline.Architecture,), {}, name=name)
