"""Starting the server."""

import socket
from pathlib import Path
from typing import Any

from probeline._util.errors import ProbelineError, require
from probeline._util.files import PathLike
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.progress import log
from probeline.deferral.decide import DeferralConfig
from probeline.llm.config import LLMConfig
from probeline.probe.probe import Probe
from probeline.serving.config import Keys, TransformersServerConfig
from probeline.serving.referee import Referee

SHUTDOWN_SECONDS = 10


class Server:
    """Binds its port and loads the model when made. `options` are the fields of `TransformersServerConfig`,
    `ComputeConfig`, `LLMConfig` and
    `DeferralConfig`, and `model` is where the probe's model is now, if it has moved.
    """

    def __init__(self, probe: PathLike, *, model: str | None = None, **options: Any) -> None:
        settings, compute, llm, deferring = parse_options(
            options, TransformersServerConfig, ComputeConfig, LLMConfig, DeferralConfig
        )
        if compute.ray is not None:
            raise ProbelineError("The server runs on one machine. Leave --ray out.")
        keys = Keys.read(settings.host)
        uvicorn, *_ = [require(module, "serve") for module in ("uvicorn", "fastapi", "prometheus_client")]
        from probeline.serving.app import make_app

        loaded = Probe.load(probe)
        settings.spare(probe)
        referee = Referee(loaded.record, llm, deferring)
        self._socket = _listening(settings.host, settings.port)
        try:
            app = make_app(loaded, Path(probe).stem, referee, keys, settings, compute, model)
        except BaseException:
            self._socket.close()
            raise
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        self.url = f"http://{host}:{self._socket.getsockname()[1]}"
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=SHUTDOWN_SECONDS)
        self._uvicorn = uvicorn.Server(config)

    def run(self) -> None:
        """Serve until a signal or `stop`."""
        log.info("Serving on %s/v1", self.url)
        self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._uvicorn.should_exit = True


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ProbelineError(f"Cannot listen on {host}:{port}: {error.strerror}. Try another --port.") from error
    # Connections inherit this. Without it each response waits 40 ms between its head and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
