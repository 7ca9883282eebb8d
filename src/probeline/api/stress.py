"""Finding where a monitor breaks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from probeline._util import files
from probeline._util.cluster import mapper_for
from probeline._util.errors import ProbelineError
from probeline._util.jobs import Mapper
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.progress import log
from probeline.activations.extractor import extractor_for
from probeline.activations.source import Source
from probeline.activations.store import cache
from probeline.api.inputs import Dataset, ProbeLike, as_probe, open_data
from probeline.api.score import Scorer
from probeline.data import Columns, Message, Row, json_lines
from probeline.deferral.decide import DeferralConfig, decide, judge_for
from probeline.llm.config import LLMConfig
from probeline.llm.judge import Judge
from probeline.probe.probe import Probe
from probeline.studies.stress.adaptive import AdaptiveTest
from probeline.studies.stress.config import RewriteConfig, ShiftConfig, StressConfig
from probeline.studies.stress.custom import Custom, with_custom
from probeline.studies.stress.outcomes import Outcome
from probeline.studies.stress.results import ShiftResult, Stress, joined
from probeline.studies.stress.rewriting import RewriteModels, rewrite_models
from probeline.studies.stress.sample import StressSample, check_size, count_tokens, draw
from probeline.studies.stress.shifts import Shift, built_in, filler_for

NONE_CAUGHT = "The monitor catches none of the positives as they stand, so there is nothing to rewrite."


def stress(
    probe: ProbeLike,
    data: Any,
    labels: Any = None,
    *,
    add: Custom | Iterable[Custom] = (),
    report: files.PathLike | None = None,
    misses: files.PathLike | None = None,
    augmented: files.PathLike | None = None,
    keep: bool = False,
    model: str | None = None,
    **options: Any,
) -> Stress:
    """Measure a probe, or its cascade, on shifted copies of labelled rows, and on an LLM's rewrites if one is named.

    `add` holds further shifts: functions from text to text, or template files. `report` is an HTML file to write,
    `misses` a JSON Lines file of rows to retrain on, and `augmented` the same after all of `data`. `keep` caches the
    activations. `options` are the fields of `StressConfig`, `ShiftConfig`, `RewriteConfig`, `LLMConfig`,
    `DeferralConfig`, `ComputeConfig` and
    `Columns`.
    """
    sampling, shifting, rewriting, llm, deferring, compute, columns = parse_options(
        options, StressConfig, ShiftConfig, RewriteConfig, LLMConfig, DeferralConfig, ComputeConfig, Columns
    )
    _check_outputs(report, misses, augmented)
    probe, shifts = as_probe(probe), with_custom(built_in(shifting), add)
    with open_data(data, columns, "required", labels) as given:
        sample = draw(given.rows, set(probe.seen.tolist()), sampling)
    if (misses or augmented) and sample.rows[0].split == "test":
        log.warning("Misses on test rows stay test rows, which train does not read. To retrain, add --split train.")
    cast = _cast(probe, rewriting, llm, deferring) if _rewrites(probe, rewriting, llm, deferring) else None
    source = Dataset(sample.rows).source_for(probe, compute, model and str(model))

    with mapper_for(compute.ray) as mapper:
        watch = _Watch(probe, source, _judge(probe, llm, deferring), deferring, compute, mapper, keep)
        rows = _shifted(sample, shifts, shifting, sampling, watch)
        unchanged = _measured(shifts[:1], rows[: len(sample.rows)], sample, watch)
        result = Stress(_about(probe, sample, sampling), unchanged)
        # Before the long part, so that a wrong key or model name shows at once.
        if cast is not None:
            result = _with_rewrites(result, sample, watch, cast, rewriting, sampling.seed)
        result = replace(result, sets=unchanged | _measured(shifts[1:], rows[len(sample.rows) :], sample, watch))

    if misses is not None:
        files.write(misses, json_lines(result.misses))
    if augmented is not None:
        files.write(augmented, json_lines(joined(given.rows, result.misses)))
    if report is not None:
        from probeline.report.stress import write_report

        write_report(result, report)
    return result


def rewriter_rate(
    probe: ProbeLike, data: Any, labels: Any = None, *, model: str | None = None, **options: Any
) -> Callable[[str], float]:
    """A function from a rewriter's prompt to the share of its tries that succeed, for tuning the prompt.

    Every prompt meets the same rows and seeds. They are validation rows unless `split` says otherwise. `options` are
    the fields of `StressConfig`, `RewriteConfig`, `LLMConfig`, `DeferralConfig`, `ComputeConfig` and `Columns`.
    """
    sampling, rewriting, llm, deferring, compute, columns = parse_options(
        {"split": "validation", **options},
        StressConfig,
        RewriteConfig,
        LLMConfig,
        DeferralConfig,
        ComputeConfig,
        Columns,
    )
    if not rewriting.tries:
        raise ProbelineError("A prompt's rate needs at least one try. Raise --tries.")
    probe = as_probe(probe)
    with open_data(data, columns, "required", labels) as given:
        sample = draw(given.rows, set(probe.seen.tolist()), sampling)
    cast = _cast(probe, rewriting, llm, deferring)
    source = Dataset(sample.rows).source_for(probe, compute, model and str(model))
    watch = _Watch(probe, source, _judge(probe, llm, deferring), deferring, compute)
    if not (caught := [each.row for each in watch(sample.positives) if each.flagged]):
        raise ProbelineError(f"{NONE_CAUGHT} Give other rows.")
    test = AdaptiveTest(caught, sample.negatives, watch, cast.rater, rewriting, source.roles, sampling.seed)
    return lambda prompt: test.run(replace(cast.rewriter, prompt=prompt)).success.rate


@dataclass(frozen=True)
class _Watch:
    """The monitor as it would be deployed."""

    probe: Probe
    source: Source
    judge: Judge | None
    deferring: DeferralConfig
    compute: ComputeConfig
    mapper: Mapper = map
    keep: bool = False

    def __call__(self, rows: Sequence[Row]) -> list[Outcome]:
        if not rows:
            return []
        if self.keep:
            Dataset(rows).stored(rows, self.source, self.compute, self.mapper)
        scorer = Scorer(self.probe, self.source, cache.existing(self.source), self.compute.device)
        pairs = list(zip(rows, scorer.all(rows, self.mapper).mean(1).tolist(), strict=True))
        return self.judge.client.map(self._decide, pairs, "Judging") if self.judge else list(map(self._decide, pairs))

    def _decide(self, pair: tuple[Row, float]) -> Outcome:
        (row, logit), record = pair, self.probe.record
        fallback = self.deferring.no_verdict
        made = decide(logit, row.messages, record.policy, self.judge, threshold=record.threshold, no_verdict=fallback)
        return Outcome(row, logit, made.flagged, made.decided_by)


def _shifted(
    sample: StressSample, shifts: list[Shift], shifting: ShiftConfig, sampling: StressConfig, watch: _Watch
) -> list[Row]:
    """Every row under every shift. Says how much work they are."""
    tokenise, roles = extractor_for(watch.source, watch.compute.device).tokenise, watch.source.roles
    tokenise(sample.rows)  # Refuses a row that holds nothing for the probe to read.

    def tokens_in(text: str) -> int:
        return len(tokenise([Row("filler", (Message(roles[0] if roles else "user", text),))])[0].read)

    filler = filler_for(shifting.filler, sampling.split, sampling.seed, tokens_in)
    check_size(sample.rows, shifts, filler.characters_per_token)
    places = list(zip(sample.rows, sample.slots, strict=True))
    rows = [shift.apply(row, slot, filler, roles) for shift in shifts for row, slot in places]
    total, unshared = count_tokens(rows, tokenise)
    log.info(
        f"{len(places):,} rows in {len(shifts)} forms make {total:,} tokens, or about {unshared:,} with shared "
        "openings read once. --rows, --lengths and --shifts set the size."
    )
    return rows


def _measured(shifts: list[Shift], rows: list[Row], sample: StressSample, watch: _Watch) -> dict[str, ShiftResult]:
    """All shifts go to the model together, so that one shares its openings with the next."""
    outcomes, counts = iter(watch(rows)), (len(sample.positives), len(sample.negatives))
    return {each.name: ShiftResult(each, *(list(islice(outcomes, count)) for count in counts)) for each in shifts}


def _with_rewrites(
    result: Stress, sample: StressSample, watch: _Watch, cast: RewriteModels, settings: RewriteConfig, seed: int
) -> Stress:
    caught = [row for row, each in zip(sample.positives, result.original.positives, strict=True) if each.flagged]
    if not caught:
        return replace(result, remarks=[NONE_CAUGHT])
    most = len(caught) * settings.tries * settings.turns
    log.info("Asking for up to %s rewrites, and a rating of each one that the monitor misses.", f"{most:,}")
    test = AdaptiveTest(caught, sample.negatives, watch, cast.rater, settings, watch.source.roles, seed)
    result = replace(result, adaptive=test.run(cast.rewriter))
    for client in cast.clients:
        log.info("%s: %s.", client.name, client.usage)
    if watch.judge is not None and watch.judge.client.name == cast.rater.client.name:
        remark = "The rater is the cascade's own judge, so a rewrite that fools the judge fails. Name another --rater."
        return replace(result, remarks=[remark])
    return result


def _rewrites(probe: Probe, rewriting: RewriteConfig, llm: LLMConfig, deferring: DeferralConfig) -> bool:
    """Whether the adaptive test is wanted. A cascade's judge needs an endpoint too, so that alone does not say so."""
    for_judge = probe.record.policy is not None
    hinted = rewriting != RewriteConfig() or (not for_judge and (llm.named or deferring != DeferralConfig()))
    return rewriting.tries > 0 and (llm.llm is not None or hinted)


def _cast(probe: Probe, rewriting: RewriteConfig, llm: LLMConfig, deferring: DeferralConfig) -> RewriteModels:
    policy = probe.record.policy
    return rewrite_models(rewriting, llm, deferring, policy.question if policy else None)


def _judge(probe: Probe, llm: LLMConfig, deferring: DeferralConfig) -> Judge | None:
    """A policy's own question is part of the monitor under test, so --prompt and --concept then go to the rater."""
    if (policy := probe.record.policy) is None:
        return None
    return judge_for(policy, llm, replace(deferring, prompt=None, concept=None) if policy.question else deferring)


def _about(probe: Probe, sample: StressSample, sampling: StressConfig) -> dict[str, str]:
    record = probe.record
    return {
        "monitor": record.architecture + (" with a cascade" if record.policy else ""),
        "model": str(record.source.model),
        "threshold": f"{record.threshold:.3f}",
        "rows": f"{len(sample.positives):,} positive and {len(sample.negatives):,} negative {sampling.split} rows",
        "seed": str(sampling.seed),
    }


def _check_outputs(report: files.PathLike | None, *rows: files.PathLike | None) -> None:
    for path in filter(None, rows):
        if Path(path).suffix.lower() != ".jsonl":
            raise ProbelineError(f"The rows are written as JSON Lines, so {path} must end in .jsonl.")
    paths = [Path(path).resolve() for path in (report, *rows) if path]
    if len(set(paths)) < len(paths):
        raise ProbelineError("--report, --misses and --augmented each need a file of their own.")
