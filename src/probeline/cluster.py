"""Running jobs on a Ray cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from probeline.errors import ProbelineError, require
from probeline.jobs import Mapper

RETRIES = 3
_held: dict[str, Callable[[Any], Any]] = {}
"""On a worker: the function of the current work, kept so that its model or tokens load once."""


@contextmanager
def mapper_for(address: str | None) -> Iterator[Mapper]:
    """`map` here, or its stand-in on the Ray cluster at `address`."""
    if address is None:
        yield map
        return
    ray = require("ray", "ray")
    ours = not ray.is_initialized()
    if ours:
        try:
            ray.init(address=address, log_to_driver=False, logging_level="ERROR")
        except (ConnectionError, ValueError) as error:
            raise ProbelineError(f"Cannot reach a Ray cluster at {address}. Check it with `ray status`.") from error
    try:
        yield lambda function, jobs: _map(ray, function, jobs)
    finally:
        if ours:
            ray.shutdown()


def _map(ray: Any, function: Callable[[Any], Any], jobs: Sequence[Any]) -> Iterator[Any]:
    """A job takes one GPU, or else a whole node. Jobs are idempotent, so Ray may redo those of a lost node."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if not nodes:
        raise ProbelineError("The Ray cluster has no worker with a CPU. Start one with `ray start --address`.")
    gpus = any(node.get("GPU") for node in nodes)
    needs = {"num_gpus": 1} if gpus else {"num_cpus": min(node["CPU"] for node in nodes)}
    task = ray.remote(max_retries=RETRIES, max_calls=0, **needs)(_call)
    shared = ray.put(function)
    pending = [task.remote([shared], job) for job in jobs]
    try:
        for result in pending:
            yield ray.get(result)
    except ray.exceptions.RayError as error:
        for result in pending:
            ray.cancel(result)
        if isinstance(cause := getattr(error, "cause", None), ProbelineError):
            raise cause from None
        raise ProbelineError(f"A job failed on the Ray cluster. What was written is kept.\n{error}") from error


def _call(shared: list[Any], job: Any) -> Any:
    (reference,) = shared
    if reference.hex() not in _held:
        _held.clear()
        _held[reference.hex()] = require("ray", "ray").get(reference)
    return _held[reference.hex()](job)
