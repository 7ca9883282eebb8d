"""Starting vLLM's own server, with the probes' worker, scheduler and routes."""

import asyncio
import json
import signal
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from probeline._util.files import PathLike
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.progress import log
from probeline.activations.model.loading import load_tokenizer
from probeline.activations.model.model_files import locate
from probeline.activations.source import Source
from probeline.activations.vllm.environment import ENGINE_SETTINGS, KEY, prepare_vllm
from probeline.deferral.decide import DeferralConfig
from probeline.llm.config import LLMConfig
from probeline.probe.probe import CPU
from probeline.serving.config import Keys, ServerConfig
from probeline.serving.probes import ProbeFiles, ServedProbe, public_name, served_source
from probeline.serving.vllm import supported


def launch(probes: Sequence[PathLike], engine: Sequence[str] = (), *, model: str | None = None, **options: Any) -> None:
    """Serve until a signal. `engine` is vLLM's flags, and `options` the fields of `ServerConfig`, `LLMConfig` and
    `DeferralConfig`."""
    settings, llm, deferral = parse_options(options, ServerConfig, LLMConfig, DeferralConfig)
    keys = Keys.read(settings.host)
    supported.check_flags(engine)
    files = ProbeFiles(probes, CPU, settings, llm, deferral)
    served = files.load()
    source = served_source(served[0].watch.source, ComputeConfig(dtype="float32"), model)
    folder, name, _ = locate(str(source.model), source.revision)
    prepare_vllm(folder, name)

    import uvloop

    from probeline.serving.session import Service  # It imports prometheus_client, which vLLM brings.

    service = Service(served, folder, load_tokenizer(folder, name), settings)
    ours = ["--model", str(folder), "--host", settings.host, "--port", str(settings.port)]
    ours += ["--middleware", "probeline.serving.vllm.routes.ProbeRoutes", *engine_flags(served)]
    # A probe that a reload replaces is unloaded once nothing refers to it.
    del served
    # A signal to the whole process group reaches the engine too, which by default drops its requests at once.
    defaults = ["--served-model-name", public_name(source), "--shutdown-timeout", str(settings.drain_seconds)]
    uvloop.run(_serve(_parsed([*defaults, *engine, *ours]), service, keys, files, source))


def engine_flags(probes: Sequence[ServedProbe]) -> list[str]:
    """The flags that make the engine ready for these probes."""
    layers = sorted({layer for probe in probes for layer in probe.watch.source.layers})
    score_bytes = sum(each.watch.token_scores(torch.zeros(1, each.probe.record.width)).nbytes for each in probes)
    return [
        *("--worker-cls", "probeline.serving.vllm.worker.ProbeWorker"),
        *("--scheduler-cls", "probeline.serving.vllm.scheduler.ProbeScheduler"),
        *("--additional-config", json.dumps({KEY: {"layers": layers, "score_bytes": score_bytes}})),
        *(_flag(name.replace("_", "-"), value) for name, value in ENGINE_SETTINGS.items()),
    ]


def _flag(name: str, value: object) -> str:
    return f"--{name}" if value is True else f"--no-{name}" if value is False else f"--{name}={value}"


def _parsed(flags: list[str]) -> Any:
    from vllm.entrypoints.launchers.cli_args import make_arg_parser, validate_parsed_serve_args
    from vllm.entrypoints.serve.utils.api_utils import cli_env_setup
    from vllm.logger import configure_logging_from_args
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    cli_env_setup()
    arguments = make_arg_parser(FlexibleArgumentParser(prog="vLLM")).parse_args(flags)
    supported.check_arguments(arguments)
    configure_logging_from_args(arguments)
    validate_parsed_serve_args(arguments)
    return arguments


async def _serve(arguments: Any, service: Any, keys: Keys, files: ProbeFiles, source: Source) -> None:
    """As vLLM's `run_server`, but no request is taken until the probes have passed their check."""
    from vllm.entrypoints.launchers.api_server import entry
    from vllm.platforms import current_platform

    from probeline.serving.session import reload_on_hangup
    from probeline.serving.vllm.check import load_checked
    from probeline.serving.vllm.client import ProbeClient
    from probeline.serving.vllm.routes import Started

    if not current_platform.is_cpu():
        log.warning("This was tested on vLLM's CPU engine only. Here it rests on the start-up check.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    address, socket = entry.setup_server(arguments, reuse_port=False)
    with socket:
        async with entry.build_async_engine_client(arguments) as engine:
            client, loop = ProbeClient(engine), asyncio.get_running_loop()

            def prepare(probes: Sequence[ServedProbe]) -> None:
                asyncio.run_coroutine_threadsafe(load_checked(client, probes, source), loop).result()

            await load_checked(client, service.probes, source)
            reload_on_hangup(partial(service.reload, files, prepare))
            # vLLM builds the middleware from its name alone, so this is the only way to pass it objects.
            setattr(arguments, KEY, Started(service, keys, client))
            shutdown = await entry.build_and_serve(engine, address, socket, arguments)
        await shutdown
