"""Starting vLLM's own server, with the probe's worker, scheduler and routes."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from probeline._util.errors import ProbelineError
from probeline._util.files import PathLike
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.progress import log
from probeline.activations.model.loading import load_tokenizer
from probeline.activations.model.model_files import locate, model_files, read_config
from probeline.deferral.decide import DeferralConfig
from probeline.llm.config import LLMConfig
from probeline.monitor.watch import Watch
from probeline.probe.probe import CPU
from probeline.serving.config import Keys, ServerConfig
from probeline.serving.probes import ProbeFiles, public_name, served_source
from probeline.serving.vllm import supported
from probeline.serving.vllm.protocol import KEY

# Left alone, vLLM reports usage to its makers, and its processes find each other by a public address.
PRIVATE_ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}


def launch(probe: PathLike, engine: Sequence[str] = (), *, model: str | None = None, **options: Any) -> None:
    """Serve until a signal. `engine` is vLLM's flags, and `options` the fields of `ServerConfig`, `LLMConfig` and
    `DeferralConfig`."""
    settings, llm, deferral = parse_options(options, ServerConfig, LLMConfig, DeferralConfig)
    keys = Keys.read(settings.host)
    supported.check_flags(engine)
    [served] = ProbeFiles([probe], CPU, settings, llm, deferral).load()
    source = served_source(served.watch.source, ComputeConfig(dtype="float32"), model)
    folder, name, _ = locate(str(source.model), source.revision)
    if model_files(folder).adapter_files:
        raise ProbelineError(f"{name} has an adapter, which vLLM would not apply. Merge it into the weights first.")
    supported.check_model(read_config(folder, name), name)
    supported.check_version()
    os.environ.update({**PRIVATE_ENVIRONMENT, **os.environ, "VLLM_USE_V2_MODEL_RUNNER": "0"})

    from probeline.serving.session import Service  # It imports prometheus_client, which vLLM brings.

    service = Service([served], folder, load_tokenizer(folder, name), settings)
    ours = ["--model", str(folder), "--host", settings.host, "--port", str(settings.port)]
    ours += ["--middleware", "probeline.serving.vllm.routes.ProbeRoutes", *engine_flags(probe, served.watch)]
    # A signal to the whole process group reaches the engine too, which by default drops its requests at once.
    defaults = ["--served-model-name", public_name(source), "--shutdown-timeout", str(settings.drain_seconds)]
    _serve([*defaults, *engine, *ours], service, keys)


def engine_flags(probe: PathLike, watch: Watch) -> list[str]:
    """The flags that put the probe into the engine."""
    # The layers are here because this is part of the key under which vLLM keeps compiled graphs.
    given = {"probe": str(Path(probe).resolve()), "layers": watch.source.layers, "threshold": repr(watch.threshold)}
    return [
        *("--worker-cls", "probeline.serving.vllm.worker.ProbeWorker"),
        *("--scheduler-cls", "probeline.serving.vllm.scheduler.ProbeScheduler"),
        *("--additional-config", json.dumps({KEY: given})),
        *("--model-impl", "vllm", "--runner", "generate", "--no-async-scheduling"),
    ]


def _serve(flags: list[str], service: Any, keys: Keys) -> None:
    import uvloop
    from vllm.entrypoints.launchers.api_server.entry import run_server
    from vllm.entrypoints.launchers.cli_args import make_arg_parser, validate_parsed_serve_args
    from vllm.entrypoints.serve.utils.api_utils import cli_env_setup
    from vllm.logger import configure_logging_from_args
    from vllm.platforms import current_platform
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    if current_platform.is_cuda():
        log.warning("This was tested on vLLM's CPU engine only. Compare a few scores with those of probeline score.")
    elif not current_platform.is_cpu():
        raise ProbelineError("In vLLM the probe runs on CUDA or the CPU, and vLLM found neither. Use probeline serve.")
    cli_env_setup()
    arguments = make_arg_parser(FlexibleArgumentParser(prog="vLLM")).parse_args(flags)
    if arguments.model_tag:
        raise ProbelineError(f"{arguments.model_tag!r} belongs to no flag. The probe names the model.")
    configure_logging_from_args(arguments)
    validate_parsed_serve_args(arguments)
    # vLLM builds the middleware from its name alone, so this is the only way to pass it objects.
    setattr(arguments, KEY, (service, keys))
    uvloop.run(run_server(arguments))
