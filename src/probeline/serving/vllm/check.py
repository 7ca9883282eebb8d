"""The check that a probe passes before it serves: that vLLM, on this hardware, gives it the right activations."""

import asyncio
import uuid
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probeline._util.errors import ProbelineError
from probeline._util.progress import log
from probeline.activations.extractor import Extractor
from probeline.activations.source import Source
from probeline.probe.record import Reference
from probeline.probe.reference import TOLERANCE, distance, reference_for, token_logits
from probeline.serving.probes import ServedProbe
from probeline.serving.vllm.client import ProbeClient

GENERATED = 12
REMEDY = (
    "The server would not score as the probe was calibrated to. If a flag lowers the precision, as --quantization and "
    "--kv-cache-dtype do, leave it out. If not, this model or hardware needs probeline serve."
)


async def load_checked(client: ProbeClient, probes: Sequence[ServedProbe], source: Source) -> None:
    """Load the probes that the workers lack, and raise unless each passes. `source` names the model on disk."""
    block = await client.block_size()
    fresh = await client.load(probes)
    references = await asyncio.to_thread(_references, fresh, source)
    for probe, reference in zip(fresh, references, strict=True):
        for replica in range(client.replicas):
            distances = await _distances(client, probe, reference, block, replica)
            for cause, found in distances.items():
                if not found <= TOLERANCE:
                    raise ProbelineError(
                        f"{probe.name} failed the start-up check: {cause} differ by {found:.1%} of their spread, and "
                        f"{TOLERANCE:.0%} is allowed. {REMEDY}"
                    )
            shown = "; ".join(f"{cause}, {found:.2%}" for cause, found in distances.items())
            log.info("%s passed the start-up check. Differences: %s.", probe.name, shown)


def _references(probes: Sequence[ServedProbe], source: Source) -> list[Reference]:
    """Those that the probes lack are computed with transformers. That runs on the CPU, since vLLM fills the GPU."""
    lacking = [probe for probe in probes if probe.probe.record.current_reference is None]
    layers = tuple(sorted({layer for probe in lacking for layer in probe.watch.source.layers}))
    extractor = Extractor(replace(source, layers=layers), "cpu")
    if lacking:
        log.info("%s has no reference logits, so transformers computes them on the CPU.", lacking[0].name)
    try:
        return [each.probe.record.current_reference or reference_for(each.probe, extractor) for each in probes]
    except ProbelineError as error:
        raise ProbelineError(
            f"{lacking[0].name} has no reference logits, and they could not be computed: {error} "
            "Record them with probeline calibrate."
        ) from error


async def _distances(
    client: ProbeClient, probe: ServedProbe, reference: Reference, block: int, replica: int
) -> dict[str, float]:
    """One sequence is generated, and then read again twice: from nothing, and from the prefix cache."""

    async def logits(ids: np.ndarray, scope: str, tokens: int = 1) -> tuple[np.ndarray, list[int], int]:
        [scores], result = await client.run(ids, [probe], scope, tokens, replica)
        return token_logits(probe.watch.network, scores), result.outputs[0].token_ids, result.num_cached_tokens or 0

    # The text is repeated until it fills a block, because only whole blocks are cached.
    length = min(max(len(reference.ids), block + block // 2), client.context - GENERATED - 1)
    prompt, scope = np.resize(np.array(reference.ids), length), uuid.uuid4().hex
    generated, tokens, _ = await logits(prompt, scope, GENERATED)
    whole = np.array([*prompt, *tokens[:-1]])
    uncached, _, _ = await logits(whole, uuid.uuid4().hex)
    cached, _, hits = await logits(whole, scope)
    wanted = np.array(reference.logits[:length])
    distances = {
        "vLLM's logits and the reference": distance(uncached[: len(wanted)], wanted),
        "logits of generated tokens and of the same in a prompt": distance(generated, uncached, length),
    }
    return distances | ({"cached and uncached logits": distance(cached, uncached)} if hits else {})
