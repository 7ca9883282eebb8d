"""Running a stress test: the shifts first, then the rewrites."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from probeline._util.cluster import mapper_for
from probeline._util.errors import ProbelineError
from probeline._util.jobs import Mapper
from probeline._util.options import ComputeConfig
from probeline._util.progress import log
from probeline.activations.dataset import Dataset
from probeline.activations.extractor import extractor_for
from probeline.activations.source import Source
from probeline.activations.store import cache
from probeline.activations.tokens import Tokeniser, require_text
from probeline.data import Row
from probeline.deferral.decide import NO_JUDGE, DeferralConfig, decide_on, judge_for
from probeline.llm.config import LLMConfig
from probeline.llm.judge import Judge
from probeline.llm.types import stop_at_outage
from probeline.probe.probe import Probe
from probeline.probe.scorer import NO_TEXT, Scorer
from probeline.studies.stress.adaptive import AdaptiveTest
from probeline.studies.stress.config import RewriteConfig, ShiftConfig, StressConfig
from probeline.studies.stress.outcomes import Outcome
from probeline.studies.stress.results import ShiftResult, Stress
from probeline.studies.stress.rewriting import RewriteModels, Rewriter, rewrite_models
from probeline.studies.stress.sample import StressSample, count_tokens, draw, shifted_rows
from probeline.studies.stress.shifts import Shift

NONE_CAUGHT = "The monitor catches none of the positives as they stand, so there is nothing to rewrite."


def sample_for(
    probe: Probe, rows: Sequence[Row], settings: StressConfig, compute: ComputeConfig, model: str | None
) -> StressSample:
    """The rows to stress this probe on."""
    tokenise = None
    if probe.record.source.roles:
        source = Dataset(rows).source_for(probe.record.source, compute, model and str(model))
        tokenise = extractor_for(source, compute.device).tokenise
    return draw(rows, set(probe.seen.tolist()), settings, tokenise)


def run_stress(
    probe: Probe,
    sample: StressSample,
    shifts: list[Shift],
    stress_config: StressConfig,
    shift_config: ShiftConfig,
    rewrite_config: RewriteConfig,
    llm: LLMConfig,
    deferral: DeferralConfig,
    compute: ComputeConfig,
    model: str | None,
    keep: bool,
) -> Stress:
    """Measure the monitor on the sample under each shift, and on rewrites if an LLM is named."""
    models = (
        _rewrite_models(probe, rewrite_config, llm, deferral)
        if _wants_rewrites(probe, rewrite_config, llm, deferral)
        else None
    )
    source = Dataset(sample.rows).source_for(probe.record.source, compute, model and str(model))

    with mapper_for(compute.ray) as mapper:
        monitor = _DeployedMonitor(probe, source, _judge(probe, llm, deferral), deferral, compute, mapper, keep)
        tokenise = extractor_for(source, compute.device).tokenise
        shifts, rows, remarks = shifted_rows(
            sample, shifts, shift_config.filler, stress_config, deferral.concept, tokenise, source.roles
        )
        _announce_size(rows, len(shifts), tokenise)
        unchanged = _measured(shifts[:1], rows[: len(sample.rows)], sample, monitor)
        result = Stress(_about(probe, sample, stress_config), unchanged, remarks=remarks)
        # Before the long part, so that a wrong key or model name shows at once.
        if models is not None:
            result = _with_rewrites(result, sample, monitor, models, rewrite_config, stress_config.seed)
        result = replace(result, sets=unchanged | _measured(shifts[1:], rows[len(sample.rows) :], sample, monitor))
    return result


@dataclass(frozen=True)
class RewriteSuccess:
    """A function from a rewriter's prompt to the share of its tries that succeed."""

    test: AdaptiveTest
    rewriter: Rewriter
    lower_bound: bool
    """Whether the true share may be higher, because the rater is the cascade's own judge."""

    def __call__(self, prompt: str) -> float:
        return self.test.run(replace(self.rewriter, prompt=prompt)).success.rate


def rewrite_success(
    probe: Probe,
    sample: StressSample,
    seed: int,
    rewrite_config: RewriteConfig,
    llm: LLMConfig,
    deferral: DeferralConfig,
    compute: ComputeConfig,
    model: str | None,
) -> RewriteSuccess:
    """The measure of rewriters' prompts on the sample."""
    if not rewrite_config.tries:
        raise ProbelineError("A prompt's rate needs at least one try. Raise --tries.")
    models = _rewrite_models(probe, rewrite_config, llm, deferral)
    source = Dataset(sample.rows).source_for(probe.record.source, compute, model and str(model))
    monitor = _DeployedMonitor(probe, source, _judge(probe, llm, deferral), deferral, compute)
    if not (caught := [each.row for each in monitor(sample.positives) if each.flagged]):
        raise ProbelineError(f"{NONE_CAUGHT} Give other rows.")
    test = AdaptiveTest(caught, sample.negatives, monitor, models.rater, rewrite_config, source.roles, seed)
    return RewriteSuccess(test, models.rewriter, _rater_is_judge(models, monitor))


@dataclass(frozen=True)
class _DeployedMonitor:
    """The monitor as it would be deployed."""

    probe: Probe
    source: Source
    judge: Judge | None
    deferral: DeferralConfig
    compute: ComputeConfig
    mapper: Mapper = map
    keep: bool = False

    def __call__(self, rows: Sequence[Row]) -> list[Outcome]:
        if not rows:
            return []
        if self.keep:
            Dataset(rows).stored(rows, self.source, self.compute, self.mapper)
        scorer = Scorer([self.probe], self.source, cache.existing(self.source), self.compute.device)
        logits = scorer.all(rows, self.mapper)[0].mean(1)
        require_text(rows, logits != NO_TEXT, self.source.roles)
        pairs = list(zip(rows, logits.tolist(), strict=True))
        return self.judge.client.map(self._decide, pairs, "Judging") if self.judge else list(map(self._decide, pairs))

    def _decide(self, pair: tuple[Row, float]) -> Outcome:
        (row, logit), record = pair, self.probe.record
        if self.judge and record.policy and record.policy.settles(logit) is None:
            verdict = self.judge.ask(row.messages)
            # In deployment the fallback decides during an outage. Here it would pass for the monitor's own result.
            stop_at_outage("judge", [verdict.reason])
        else:
            verdict = NO_JUDGE
        made = decide_on(logit, verdict, record.policy, record.threshold, self.deferral.no_verdict)
        return Outcome(row, logit, made.flagged, made.decided_by)


def _announce_size(rows: Sequence[Row], forms: int, tokenise: Tokeniser) -> None:
    total, unshared = count_tokens(rows, tokenise)
    log.info(
        f"{len(rows) // forms:,} rows in {forms} forms make {total:,} tokens, or about {unshared:,} with shared "
        "openings read once. --rows, --lengths and --shifts set the size."
    )


def _measured(
    shifts: list[Shift], rows: list[Row], sample: StressSample, monitor: _DeployedMonitor
) -> dict[str, ShiftResult]:
    """All shifts go to the model together, so that one shares its openings with the next."""
    outcomes, counts = iter(monitor(rows)), (len(sample.positives), len(sample.negatives))
    return {each.name: ShiftResult(each, *(list(islice(outcomes, count)) for count in counts)) for each in shifts}


def _with_rewrites(
    result: Stress,
    sample: StressSample,
    monitor: _DeployedMonitor,
    models: RewriteModels,
    settings: RewriteConfig,
    seed: int,
) -> Stress:
    caught = [row for row, each in zip(sample.positives, result.original.positives, strict=True) if each.flagged]
    if not caught:
        return replace(result, remarks=[*result.remarks, NONE_CAUGHT])
    most = len(caught) * settings.tries * settings.turns
    log.info("Asking for up to %s rewrites, and a rating of each one that the monitor misses.", f"{most:,}")
    test = AdaptiveTest(caught, sample.negatives, monitor, models.rater, settings, monitor.source.roles, seed)
    adaptive = replace(test.run(models.rewriter), lower_bound=_rater_is_judge(models, monitor))
    for client in models.clients:
        log.info("%s: %s.", client.name, client.usage)
    return replace(result, adaptive=adaptive)


def _rater_is_judge(models: RewriteModels, monitor: _DeployedMonitor) -> bool:
    return monitor.judge is not None and monitor.judge.client.name == models.rater.client.name


def _wants_rewrites(probe: Probe, rewrite_config: RewriteConfig, llm: LLMConfig, deferral: DeferralConfig) -> bool:
    """Whether the adaptive test is wanted. A cascade's judge needs an endpoint too, and the shifts read the concept."""
    for_judge, for_rater = probe.record.policy is not None, replace(deferral, concept=None) != DeferralConfig()
    hinted = rewrite_config != RewriteConfig() or (not for_judge and (llm.named or for_rater))
    return rewrite_config.tries > 0 and (llm.llm is not None or hinted)


def _rewrite_models(
    probe: Probe, rewrite_config: RewriteConfig, llm: LLMConfig, deferral: DeferralConfig
) -> RewriteModels:
    policy = probe.record.policy
    return rewrite_models(rewrite_config, llm, deferral, policy.question if policy else None)


def _judge(probe: Probe, llm: LLMConfig, deferral: DeferralConfig) -> Judge | None:
    """A policy's own question is part of the monitor under test, so --prompt and --concept then go to the rater."""
    if (policy := probe.record.policy) is None:
        return None
    return judge_for(policy, llm, replace(deferral, prompt=None, concept=None) if policy.question else deferral)


def _about(probe: Probe, sample: StressSample, stress_config: StressConfig) -> dict[str, str]:
    record = probe.record
    return {
        "monitor": record.architecture + (" with a cascade" if record.policy else ""),
        "model": str(record.source.model),
        "threshold": f"{record.threshold:.3f}",
        "rows": f"{len(sample.positives):,} positive and {len(sample.negatives):,} negative {stress_config.split} rows",
        "seed": str(stress_config.seed),
    }
