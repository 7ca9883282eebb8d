"""A real Ray cluster: a head and two worker nodes.

Ray looks up cloud metadata and a public route when it starts. So the one test that a plain run sees starts this
file again inside a network namespace that has only loopback, and Ray is never started outside one.
"""

import fcntl
import importlib.util
import json
import os
import secrets
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import safetensors
import torch

import probeline
from probeline import ProbelineError, Store
from tests.serving.running import eventually
from tests.tiny import make_model, toy_rows

INSIDE = "PROBELINE_TEST_NAMESPACE"
ADDRESS = "127.0.0.1:6399"
SET_INTERFACE_FLAGS, UP = 0x8914, 1
NODES = """
import sys
from ray.cluster_utils import Cluster

cluster = Cluster()
usual = {"node_ip_address": "127.0.0.1", "include_dashboard": False, "num_gpus": 0, "resources": {"TPU": 0}}
cluster.add_node(num_cpus=0, gcs_server_port=6399, **usual)
workers = [cluster.add_node(num_cpus=1, **usual) for _ in range(2)]
print("raylets", *(node.all_processes["raylet"][0].process.pid for node in workers), flush=True)
sys.stdin.read()
"""


def test_in_a_network_namespace():
    if importlib.util.find_spec("ray") is None:
        pytest.skip("Ray is not installed")
    # With its own process namespace too, no node can outlive the test.
    unshare = ["unshare", "-rn" if os.getuid() else "-n", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("Ray contacts outside addresses, and no network namespace can be made here to prevent it")
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="ray") as home:
        Path(home, "ray_bootstrap_config.yaml").touch()
        settings = {
            INSIDE: "1",
            "HOME": home,
            "RAY_TMPDIR": home,
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        command = [
            *unshare,
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--capture=sys",
            "--tb=short",
            f"{__file__}::TestCluster",
        ]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr


def kill(node):
    for process in [node, *node.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def stored_keys(folder):
    keys = Counter()
    for path in folder.glob("shards/*.safetensors"):
        with safetensors.safe_open(path, "np") as shard:
            keys.update(key for key, *_ in json.loads(shard.metadata()["pieces"]))
    return keys


def assert_same(store, other):
    assert store.rows == other.rows
    assert all(torch.equal(store.activations(at), other.activations(at)) for at in range(len(store)))


@pytest.fixture(scope="class")
def cluster(tmp_path_factory):
    """The nodes see an empty folder in place of `private`, as if they were on another machine."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    private = tmp_path_factory.mktemp("private")
    hide = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', private]
    nodes = subprocess.Popen([*hide, sys.executable, "-c", NODES], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    started = next(line for line in nodes.stdout if line.startswith(b"raylets"))
    yield SimpleNamespace(private=private, workers=[psutil.Process(int(pid)) for pid in started.split()[1:]])
    kill(psutil.Process(nodes.pid))


@pytest.fixture(scope="class")
def joined(cluster):
    """One connection for many tests, so that workers start once."""
    import ray

    ray.init(address=ADDRESS, log_to_driver=False)
    yield
    ray.shutdown()


@pytest.fixture
def small_jobs(monkeypatch):
    monkeypatch.setattr("probeline.activations.extractor.JOB_TOKENS", 60)
    monkeypatch.setattr("probeline.probe.scorer.STORED_JOB_TOKENS", 500)
    monkeypatch.setattr("probeline.probe.scorer.FRESH_JOB_CHARACTERS", 2000)


@pytest.mark.usefixtures("small_jobs")
class TestCluster:
    __test__ = INSIDE in os.environ

    def test_a_wrong_address(self, cluster, tiny_model, tmp_path):
        for address in ("127.0.0.1:9", "local"):
            with pytest.raises(ProbelineError, match="Cannot join a Ray cluster"):
                probeline.extract(["the boat"], tmp_path, model=tiny_model, ray=address)

    def test_scores_and_evaluation_equal_the_local_ones(self, joined, tiny_probe, tiny_store):
        for data in (tiny_store, toy_rows(seed=1)):
            assert probeline.score(tiny_probe, data, ray=ADDRESS) == probeline.score(tiny_probe, data)
        there, here = (probeline.evaluate(tiny_probe, tiny_store, ray=ray) for ray in (ADDRESS, None))
        assert there.to_dict() == here.to_dict()

    def test_a_sweep_from_rows_equals_the_local_one(self, joined, tiny_model, tmp_path, monkeypatch):
        probes = []
        for ray in (ADDRESS, None):
            monkeypatch.setenv("PROBELINE_CACHE", str(tmp_path / str(len(probes))))
            probes.append(probeline.train(toy_rows(60), model=tiny_model, seeds=12, ray=ray))
        there, here = probes
        assert len(there.record.seeds) == 12
        assert there.record == here.record
        torch.testing.assert_close(there.network.state_dict(), here.network.state_dict(), rtol=0, atol=0)

    def test_a_search_equals_the_local_one(self, joined, tiny_store, tmp_path):
        small = {"trials": 1, "seeds": 1, "long_tokens": 64}
        there, here = (probeline.search(tiny_store, tmp_path / str(ray), ray=ray, **small) for ray in (ADDRESS, None))
        assert [each.failure for each in there.trials] == [None] * 3
        assert [each.rates for each in there.trials] == [each.rates for each in here.trials]
        assert there.verdict == here.verdict

    def test_a_folder_that_workers_cannot_see(self, joined, cluster, tiny_model, tiny_probe, tiny_store, tmp_path):
        hidden = shutil.copytree(tiny_store, cluster.private / "store")
        for work in (
            lambda: probeline.extract(toy_rows(), cluster.private / "new", model=tiny_model, ray=ADDRESS),
            lambda: probeline.score(tiny_probe, hidden, ray=ADDRESS),
            lambda: probeline.train(hidden, seeds=12, ray=ADDRESS),
        ):
            with pytest.raises(ProbelineError, match=r"^On a Ray worker: Cannot see .* every node shares"):
                work()
        with pytest.raises(ProbelineError, match="unfinished"):
            Store.open(cluster.private / "new")
        with pytest.raises(ProbelineError, match=r"^On a Ray worker: Cannot find the model"):
            probeline.extract(["the boat"], tmp_path, model=make_model(cluster.private / "model"), ray=ADDRESS)

    def test_every_row_arrives_once_though_a_node_is_killed(self, joined, cluster, tiny_model, tmp_path):
        import ray

        rows, folder, at_the_kill = toy_rows(600), tmp_path / "there", []

        def kill_in_mid_run():
            while len(list(folder.glob("shards/*.safetensors"))) < 10:
                time.sleep(0.005)
            kill(cluster.workers[0])
            at_the_kill.append(len(stored_keys(folder)))

        threading.Thread(target=kill_in_mid_run, daemon=True).start()
        probeline.extract(rows, folder, model=tiny_model, ray=ADDRESS)
        here = probeline.extract(rows, tmp_path / "here", model=tiny_model)
        assert 0 < at_the_kill[0] < len(rows) / 2
        assert stored_keys(folder) == Counter({row.key for row in here.rows})
        assert_same(Store.open(folder), here)
        ray.shutdown()

    def test_the_command_and_the_loss_of_every_worker(self, cluster, tiny_store, tiny_probe, capsys):
        from probeline._util.cluster import mapper_for
        from probeline.cli import main

        main(["score", str(tiny_probe), str(tiny_store), "--ray", ADDRESS])
        logits = [json.loads(line)["logit"] for line in capsys.readouterr().out.splitlines()]
        assert np.array_equal(logits, [each.logit for each in probeline.score(tiny_probe, tiny_store)])
        with mapper_for(ADDRESS) as mapper:
            with pytest.raises(ProbelineError, match="no worker left"):
                for _ in mapper(time.sleep, [0, 600]):
                    kill(cluster.workers[1])
            printed = []
            eventually(lambda: printed.append(capsys.readouterr()) or "marked dead" in "".join(printed[-1]))
        assert "marked dead" in printed[-1].err
        assert not any(each.out for each in [*printed, capsys.readouterr()])
