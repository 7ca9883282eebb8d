"""Starting `probeline serve`: its settings, its model, its socket and uvicorn."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from functools import partial
from typing import Any

import torch

from probeline._util.errors import ProbelineError, require
from probeline._util.files import PathLike
from probeline._util.hardware import pick_device
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.progress import log
from probeline.activations.model.loading import load_tokenizer, load_whole
from probeline.activations.source import verified_folder
from probeline.deferral.decide import DeferralConfig
from probeline.llm.config import LLMConfig
from probeline.serving.config import Keys, TransformersServerConfig
from probeline.serving.probes import ProbeFiles, ServedProbe, public_name, served_source


class Server:
    """Binds its port and loads the model when made.

    `options` are the fields of `TransformersServerConfig`, `ComputeConfig`, `LLMConfig` and `DeferralConfig`. `model`
    is where the probes' model is now, if it has moved.
    """

    def __init__(self, probes: PathLike | Sequence[PathLike], *, model: str | None = None, **options: Any) -> None:
        settings, compute, llm, deferral = parse_options(
            options, TransformersServerConfig, ComputeConfig, LLMConfig, DeferralConfig
        )
        if compute.ray is not None:
            raise ProbelineError("The server runs on one machine. Leave --ray out.")
        if compute.engine != "transformers":
            raise ProbelineError("This server runs transformers. For vLLM, use probeline vllm.")
        keys = Keys.read(settings.host)
        for module in ("uvicorn", "fastapi", "prometheus_client"):
            require(module, "serve")
        paths = [probes] if isinstance(probes, str | os.PathLike) else probes
        files = ProbeFiles(paths, pick_device(compute.device), settings, llm, deferral)
        served = files.load()
        self._socket = _listening(settings.host, settings.port)
        try:
            self._uvicorn, self.reload = _load(files, served, keys, settings, compute, model)
        except BaseException:
            self._socket.close()
            raise
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        self.url = f"http://{host}:{self._socket.getsockname()[1]}"

    def run(self) -> None:
        """Serve until SIGTERM, Ctrl-C or `stop`. SIGHUP calls `reload`."""
        from probeline.serving.session import reload_on_hangup

        reload_on_hangup(self.reload)
        log.info("Serving on %s/v1", self.url)
        self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._uvicorn.should_exit = True


def _load(
    files: ProbeFiles,
    served: Sequence[ServedProbe],
    keys: Keys,
    settings: TransformersServerConfig,
    compute: ComputeConfig,
    model: str | None,
) -> tuple[Any, Callable[[], bool]]:
    """The uvicorn server with the model loaded, and the function that reloads its probes.

    The imports need the serve extra, which `Server` has checked for.
    """
    import uvicorn

    from probeline.serving.middleware import ERROR_SECONDS, Drain
    from probeline.serving.session import Service
    from probeline.serving.transformers.engine import TransformersEngine
    from probeline.serving.transformers.routes import make_app
    from probeline.serving.transformers.scorer import TransformersScorer

    source = served_source(served[0].watch.source, compute, model)
    folder, parts, engine = verified_folder(source), ExitStack(), None
    service = Service(served, folder, load_tokenizer(folder, str(source.model)), settings)
    scorer = TransformersScorer(source, folder, compute.device, served, settings.prefix_cache_mb << 20)
    parts.callback(scorer.close)
    if not settings.no_chat:
        whole = load_whole(folder, str(source.model), getattr(torch, str(source.dtype)), compute.device)
        engine = parts.enter_context(closing(TransformersEngine(whole, service.tokenizer)))

    @asynccontextmanager
    async def lifespan(_: Any) -> AsyncIterator[None]:
        yield
        await asyncio.to_thread(parts.close)

    class DrainingServer(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            drain.begin()
            await super().shutdown(sockets)

    drain = Drain(settings.drain_seconds)
    app = make_app(public_name(source), service, keys, drain, scorer, engine, lifespan)
    patience = settings.drain_seconds + 2 * ERROR_SECONDS
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=patience)
    return DrainingServer(config), partial(service.reload, files, scorer.prepare)


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ProbelineError(f"Cannot listen on {host}:{port}: {error.strerror}. Try another --port.") from error
    # Connections inherit this. Without it each response waits 40 ms between its head and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
