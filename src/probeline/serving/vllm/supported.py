"""The flags of vLLM that are supported. All others are refused."""

import os
from collections.abc import Iterable
from typing import Any

from probeline._util.errors import ProbelineError, some

FLAGS = frozenset(
    """
    --dtype --max-model-len --seed --enforce-eager --served-model-name --generation-config --override-generation-config
    --tensor-parallel-size -tp --data-parallel-size -dp --enable-expert-parallel --speculative-config
    --quantization -q --kv-cache-dtype --language-model-only --no-async-scheduling
    --gpu-memory-utilization --kv-cache-memory-bytes --block-size --num-gpu-blocks-override
    --enable-prefix-caching --no-enable-prefix-caching --enable-chunked-prefill --no-enable-chunked-prefill
    --mamba-cache-mode --mamba-cache-dtype --mamba-ssm-cache-dtype --disable-hybrid-kv-cache-manager
    --max-num-batched-tokens --max-num-seqs --long-prefill-token-threshold --max-cudagraph-capture-size
    --enable-auto-tool-choice --tool-call-parser --reasoning-parser --default-chat-template-kwargs
    --tool-strict-level --exclude-tools-when-tool-choice-none --structured-outputs-config
    --max-logprobs --enable-prompt-tokens-details --enable-force-include-usage
    --disable-log-stats --disable-uvicorn-access-log --uvicorn-log-level
    --ssl-keyfile --ssl-certfile --ssl-ca-certs --ssl-cert-reqs --shutdown-timeout
    """.split()  # noqa: SIM905
)
SPECULATION = ("ngram",)


def check_flags(words: Iterable[str]) -> None:
    """vLLM also takes a flag for one key of a JSON setting, such as --speculative-config.method."""
    flags = [word.partition("=")[0] for word in words if word.startswith("-") and not word[1:].isdigit()]
    if refused := [flag for flag in flags if flag.partition(".")[0].replace("_", "-") not in FLAGS]:
        raise ProbelineError(
            f"The probe is not known to be exact under {some(refused)}. Leave that out. "
            f"After the lone --, these flags are passed to vLLM: {' '.join(sorted(FLAGS))}."
        )
    if os.environ.get("VLLM_API_KEY"):
        raise ProbelineError("Unset VLLM_API_KEY. The server has keys of its own, such as PROBELINE_CLIENT_KEY.")


def check_arguments(arguments: Any) -> None:
    """What can be seen only once vLLM has parsed its flags."""
    if arguments.model_tag:
        raise ProbelineError(f"{arguments.model_tag!r} belongs to no flag. The probe names the model.")
    if (speculation := arguments.speculative_config) and speculation.get("method") not in SPECULATION:
        raise ProbelineError(
            f"The probe is not tested with this --speculative-config. Use the method {SPECULATION[0]}, or none."
        )
