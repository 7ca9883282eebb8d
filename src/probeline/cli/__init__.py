"""The `probeline` command. A subcommand's module is imported only when it runs."""

import logging
import os
import sys
from collections.abc import Sequence
from typing import Any

from cyclopts import App, ArgumentCollection, CycloptsError, Group, Parameter, config

from probeline._util.errors import ProbelineError
from probeline._util.progress import log

COMMANDS = {
    "demo": ("data", "Run the whole job on bundled rows, ending in a report."),
    "extract": ("data", "Run rows through a model, into an activation store."),
    "train": ("probes", "Fit a probe and set its threshold."),
    "score": ("probes", "Score rows or one text, as JSON Lines."),
    "evaluate": ("evaluation", "Measure probes on rows that they have not seen."),
    "compare": ("evaluation", "Train architectures on the same rows, and measure them side by side."),
    "calibrate": ("probes", "Set a probe's threshold on new traffic, or move it to another model."),
    "info": ("probes", "Say what a probe or a store holds."),
    "stress": ("evaluation", "Find where a monitor breaks, under shifts and rewrites."),
    "judge": ("judging", "Ask an LLM about each row, as JSON Lines."),
    "cascade": ("judging", "Find the band in which a probe should defer to a judge."),
    "serve": ("servers", "Serve chat, moderation and guard routes with probes inside."),
    "mark": ("data", "Mark the sentences that show a concept."),
    "layers": ("studies", "Fit a token probe for each layer, beside its controls."),
    "show": ("evaluation", "Write pages that show each token's score."),
    "vllm": ("servers", "Start vLLM's server with probes inside its worker."),
    "share": ("probes", "Write a probe and its model card to a folder or to the Hugging Face Hub."),
    "search": ("studies", "Look for a better architecture and recipe."),
    "tune": ("studies", "Evolve the judge's or the rewriter's prompt."),
    "cache": ("data", "List or clear cached activations and LLM replies."),
}
"""Each command's module in this package, and its summary."""
USAGES = {
    "extract": "DATA... --output PATH",
    "train": "DATA... --output PATH",
    "score": "PROBE... (DATA... | --text TEXT)",
    "evaluate": "(PROBE... DATA | DATA --leave-one-out)",
    "calibrate": "PROBE (DATA | --threshold X) --output PATH",
    "cascade": "(TABLE | PROBE DATA)",
    "show": "PROBE... DATA --output PATH",
    "serve": "PROBE...",
    "vllm": "PROBE... [-- VLLM_FLAGS...]",
    "cache": "[list | clear]",
}
"""For the commands whose arguments the parser would sum up as ARGS."""
SERVERS = ("serve", "vllm")
"""These also take options from variables such as PROBELINE_SERVE_PORT, and then from the file in `--config`."""
BAD_INPUT, INTERRUPTED = 2, 130


def _version() -> str:
    from importlib.metadata import version

    return version("probeline")


def _text_attached(arguments: Sequence[str]) -> list[str]:
    """Write `--text T` as `--text=T`. A text that reads "--help" would otherwise exit 0 without being scored."""
    words = iter(arguments)
    return [
        f"--text={text}" if word == "--text" and (text := next(words, None)) is not None else word for word in words
    ]


def _vllm_flags_attached(arguments: Sequence[str]) -> list[str]:
    """Write each word after the lone `--` of `vllm` as an option. The parser would take them for more probes."""
    words = list(arguments)
    if words[:1] != ["vllm"] or "--" not in words:
        return words
    at = words.index("--")
    return [*words[:at], *(f"--vllm-flag={word}" for word in words[at + 1 :])]


def _message(error: Exception) -> str:
    """The parser passes on pydantic's whole report, with type names and a link. One line of it is enough."""
    if isinstance(error, CycloptsError) and error.argument and (problems := getattr(error.__cause__, "errors", None)):
        problem = problems()[0]
        return f"Invalid value {problem['input']!r} for {error.argument.name}. {problem['msg']}."
    return str(error)


def _config_file(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    for token in [token for each in arguments if each.name == "--config" for token in each.tokens]:
        config.Toml(token.value, must_exist=True, use_commands_as_keys=False)(app, commands, arguments)


def make_app() -> App:
    app = App(
        name="probeline",
        help="Turn labelled conversations into an activation-probe monitor for a language model.",
        version=_version,
        group_arguments=Group("Arguments", sort_key=-2),
        group_parameters=Group("Options", sort_key=-1),
        help_format="markdown",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for order, (name, (module, summary)) in enumerate(COMMANDS.items()):
        usage = f"Usage: probeline {name} [OPTIONS] {USAGES[name]}" if name in USAGES else None
        sources: Any = (config.Env("PROBELINE_"), _config_file) if name in SERVERS else None
        app.command(
            f"probeline.cli.{module}:{name}", name=name, help=summary, usage=usage, sort_key=order, config=sources
        )
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    words = _text_attached(_vllm_flags_attached(sys.argv[1:] if arguments is None else arguments))
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        make_app()(words, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has gone, as with `| head`. Python would otherwise complain again while it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ProbelineError, CycloptsError, OSError) as error:
        print(f"probeline: {_message(error)}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
