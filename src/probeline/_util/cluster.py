"""Running jobs on a Ray cluster."""

import socket
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from probeline._util.errors import ProbelineError, require
from probeline._util.jobs import Mapper

RETRIES = 3
PATIENCE_SECONDS = 5
AHEAD = 8
"""Jobs submitted for each worker. After an error they run out: cancelling a task can crash the driver."""
_held: dict[str, Callable[[Any], Any]] = {}
"""On a worker: the function of the current work, kept so that its model or tokens load once."""


@contextmanager
def mapper_for(address: str | None) -> Iterator[Mapper]:
    """`map` here, or its stand-in on the Ray cluster at `address`."""
    if address is None:
        yield map
        return
    ray = require("ray", "ray")
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.enter_context(_notices_on_stderr(ray))
            _connect(ray, address)
            stack.callback(ray.shutdown)
        yield lambda function, jobs: _map(ray, function, jobs)


@contextmanager
def _notices_on_stderr(ray: Any) -> Iterator[None]:
    """Ray prints notices, such as that a node died, on standard output, where a command writes its results.

    No setting changes that: `listen_error_messages` ignores `log_to_driver`. So the function that it calls is wrapped.
    """
    worker = ray._private.worker
    original = worker.print_to_stdstream
    worker.print_to_stdstream = lambda data, *args, **kwargs: original({**data, "is_err": True}, *args, **kwargs)
    try:
        yield
    finally:
        worker.print_to_stdstream = original


def _connect(ray: Any, address: str) -> None:
    try:
        if address != "auto":
            # Ray itself would keep trying a wrong address for minutes.
            head = urlsplit(f"//{address}")
            if not head.hostname or not head.port:
                raise ValueError("--ray takes the head node's HOST:PORT, or auto")
            socket.create_connection((head.hostname, head.port), PATIENCE_SECONDS).close()
        ray.init(address=address, log_to_driver=False, logging_level="ERROR")
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise ProbelineError(f"Cannot join a Ray cluster at {address} ({error}). Check with `ray status`.") from error


def _map(ray: Any, function: Callable[[Any], Any], jobs: Sequence[Any]) -> Iterator[Any]:
    """A job takes one GPU, or else a whole node. Jobs are idempotent, so Ray may redo those of a lost node."""
    nodes = _workers(ray, {"CPU": 1})
    gpus = any(node.get("GPU") for node in nodes)
    needs: dict[str, float] = {"CPU": 1, "GPU": 1} if gpus else {"CPU": min(node["CPU"] for node in nodes)}
    task = ray.remote(max_retries=RETRIES, max_calls=0, num_cpus=needs["CPU"], num_gpus=int(gpus))(_call)
    # Packed here and unpacked in the job, so that a worker's refusal to open a store comes back as itself.
    shared = ray.put(ray.cloudpickle.dumps(function))
    submitted = (task.remote([shared], job) for job in jobs)
    pending = deque(islice(submitted, AHEAD * int(sum(node.get("GPU", 0) for node in nodes) or len(nodes))))
    try:
        while pending:
            result = pending.popleft()
            while not ray.wait([result], timeout=PATIENCE_SECONDS)[0]:
                _workers(ray, needs)
            done = ray.get(result)
            pending.extend(islice(submitted, 1))
            yield done
    except ray.exceptions.RayError as error:
        if isinstance(error, ray.exceptions.RayTaskError) and isinstance(error.cause, ProbelineError):
            raise ProbelineError(f"On a Ray worker: {error.cause}") from None
        raise ProbelineError(f"A job failed on the Ray cluster. What was written is kept.\n{error}") from error


def _workers(ray: Any, needs: dict[str, float]) -> list[dict[str, float]]:
    """The resources of each node that can run a job. With no such node, Ray would wait for ever."""
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if able := [node for node in alive if all(node.get(name, 0) >= amount for name, amount in needs.items())]:
        return able
    raise ProbelineError(
        "The Ray cluster has no worker left to run jobs. Start one with `ray start --address`, and run this again."
    )


def _call(shared: list[Any], job: Any) -> Any:
    (reference,) = shared
    if reference.hex() not in _held:
        ray = require("ray", "ray")
        _held.clear()
        _held[reference.hex()] = ray.cloudpickle.loads(ray.get(reference))
    return _held[reference.hex()](job)
