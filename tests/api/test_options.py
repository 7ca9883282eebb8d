"""The verbs' option types and examples agree with what the verbs do."""

import doctest
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from types import UnionType
from typing import Union, get_args, get_origin, get_type_hints

import pytest

import probeline
from probeline import ErrorWeights
from probeline._util.options import ComputeConfig
from probeline.activations.config import ActivationConfig, GenerateConfig, ImportConfig
from probeline.api import options
from probeline.api.stress import rewriter_rate
from probeline.data import Columns
from probeline.deferral.config import CascadeConfig
from probeline.deferral.decide import DeferralConfig
from probeline.llm.config import LLMConfig
from probeline.llm.question import JudgeConfig
from probeline.probe.config import ShareConfig
from probeline.report.tokens.config import ShowConfig
from probeline.studies.layers.config import LayersConfig
from probeline.studies.marking.config import MarkConfig
from probeline.studies.search.config import SearchConfig, TrialLimits, TuneConfig, WriterConfig
from probeline.studies.stress.config import RewriteConfig, ShiftConfig, StressConfig
from probeline.training.config import TrainConfig
from tests.docs import python_of
from tests.llm.scripted import scripted, zebra
from tests.tiny import toy_rows

ROOT = Path(__file__).parents[2]
VERBS = [getattr(probeline, name) for name in probeline.__all__ if name.islower()] + [rewriter_rate]
CONFIGS = [
    *(ActivationConfig, CascadeConfig, Columns, ComputeConfig, DeferralConfig, GenerateConfig, ImportConfig),
    *(JudgeConfig, LayersConfig, LLMConfig, MarkConfig, RewriteConfig, SearchConfig, ShareConfig, ShiftConfig),
    *(ShowConfig, StressConfig, TrainConfig, TrialLimits, TuneConfig, WriterConfig),
]
COERCED = {"layers": {int, str}, "model": {Path}, "positive": {int}, "roles": {str}}
"""What `parse_options` takes beyond a field's own type."""


def members(kind):
    return set(get_args(kind)) if get_origin(kind) in (Union, UnionType) else {kind}


def accepted(name, kind):
    """The types that a caller may pass for a field."""
    found = set(COERCED.get(name, ()))
    for each in members(kind):
        if get_origin(each) is tuple:
            item = str if name == "roles" else get_args(each)[0]
            found.add(Sequence[item])
        elif get_origin(each) is dict:
            found.add(Mapping[get_args(each)])
        else:
            found |= {each} | {Path: {str}, ErrorWeights: {Mapping[str, float]}}.get(each, set())
    return found


@pytest.mark.parametrize("config", CONFIGS)
def test_options_have_the_names_and_types_of_their_config(config):
    typed = getattr(options, re.sub("(Config|s)$", "Options", config.__name__))
    assert {name: members(kind) for name, kind in get_type_hints(typed).items()} == {
        name: accepted(name, kind) for name, kind in get_type_hints(config).items()
    }


@pytest.mark.parametrize("verb", [verb for verb in VERBS if verb not in (probeline.import_activations, probeline.info)])
def test_a_verb_is_typed_with_the_options_that_it_takes(verb, tiny_probe):
    parameters = inspect.signature(verb).parameters
    needed = [tiny_probe for each in parameters.values() if each.default is each.empty and each.name != "options"]
    with pytest.raises(probeline.ProbelineError, match="no option 'nope'") as error:
        verb(*needed, nope=1)
    taken = set(str(error.value).rpartition(": ")[2].rstrip(".").split(", "))
    if verb in (probeline.evaluate, probeline.judge):
        taken |= {*get_type_hints(LLMConfig), *get_type_hints(JudgeConfig)}
    if verb is probeline.compare:
        taken -= {"arch", "arch_options"}
    assert set(get_type_hints(get_args(parameters["options"].annotation)[0])) == taken


def example(verb):
    return "".join(each.source for each in doctest.DocTestParser().get_examples(verb.__doc__))


@pytest.mark.parametrize("verb", VERBS)
def test_the_example_runs(verb, tiny_model, tiny_store, tiny_probe, tmp_path, monkeypatch):
    assert all(f"{name}: " in verb.__doc__ for name in inspect.signature(verb).parameters)
    assert "Returns:" in verb.__doc__ and f"{verb.__name__}(" in example(verb)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_store, "store")
    shutil.copy(tiny_probe, "my.probe")
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in toy_rows()))
    Path("traffic.jsonl").write_text("".join(json.dumps({"text": f"the hill {at}"}) + "\n" for at in range(40)))
    with scripted(zebra) as server:
        code = example(verb).replace("HuggingFaceTB/SmolLM2-135M-Instruct", tiny_model)
        exec(code.replace("http://127.0.0.1:8080/v1", server.url), {"probeline": probeline})


def test_mypy_accepts_the_documented_calls_and_rejects_wrong_options(tmp_path):
    wrong = [
        'probeline.train("rows.jsonl", modle="m")',
        'probeline.train("rows.jsonl", seeds="three")',
        'probeline.train("rows.jsonl", recipe="slow")',
        'probeline.score("my.probe", "rows.jsonl", arch="linear")',
        "probeline.train(3)",
        'probeline.train("rows.jsonl", label_column=["a", "b"]).save("a.probe")',
        'print(probeline.score(["a.probe", "b.probe"], "rows.jsonl")[0].logit)',
    ]
    calls = {"wrong": "\n".join(wrong), "manual": python_of("docs/api.md")} | {
        verb.__name__: example(verb) for verb in VERBS
    }
    paths = [tmp_path / f"call_{name}.py" for name in calls]
    for path, code in zip(paths, calls.values(), strict=True):
        path.write_text(f"import probeline\n{code}\n", "utf-8")
    command = [sys.executable, "-m", "mypy", *paths]
    environment = os.environ | {"MYPYPATH": str(ROOT / "src")}
    out = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True).stdout
    faulty = set(re.findall(r"(\w+)\.py:(\d+): error", out))
    assert faulty == {("call_wrong", str(at + 2)) for at in range(len(wrong))}, out


def test_verbs_stay_functions_whatever_was_imported():
    for module in ("llm.judge", "deferral.fitting", "studies.search.run", "api.judge", "api.cascade", "api.search"):
        import_module(f"probeline.{module}")
    assert all(inspect.isfunction(getattr(probeline, name)) for name in probeline.__all__ if name.islower())
