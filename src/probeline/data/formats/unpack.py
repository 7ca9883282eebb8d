"""Records as a file holds them, regrouped so that each holds one conversation."""

from collections.abc import Collection, Iterable, Iterator

from probeline._util.errors import ProbelineError
from probeline._util.progress import log
from probeline.data.columns import FIELDS, Columns, names_of
from probeline.data.formats import inspect_ai, opentelemetry
from probeline.data.formats.sessions import join_sessions
from probeline.data.readers.records import Record


def unpack(records: Iterable[Record], columns: Columns) -> Iterator[Record]:
    """Lazily yield one record for each conversation in the records of one file or table."""
    wanted = {name for field in FIELDS for name in names_of(columns, field)} - {"id", "kind"}
    return join_sessions(_split(records, wanted), columns)


def _split(records: Iterable[Record], wanted: Collection[str]) -> Iterator[Record]:
    """Split the records that hold many conversations."""
    silent_spans = other_calls = 0
    for record in records:
        place, cells = record
        try:
            if (is_log := inspect_ai.is_log(cells)) or inspect_ai.is_sample(cells):
                for at, sample in enumerate(inspect_ai.samples_of(cells) if is_log else [cells]):
                    place = _within(record, "sample", at) if is_log else place
                    yield Record(place, inspect_ai.sample_cells(sample, wanted))
                    other_calls += len(inspect_ai.model_calls(sample)[1])
            elif (is_export := opentelemetry.is_export(cells)) or opentelemetry.is_span(cells):
                for at, span in enumerate(opentelemetry.spans_of(cells) if is_export else [cells]):
                    if (row := opentelemetry.span_cells(span)) is None:
                        silent_spans += 1
                    else:
                        yield Record(_within(record, "span", at) if is_export else place, row)
            elif isinstance(cells.get("rollouts"), list) and "text" not in cells and "messages" not in cells:
                shared = {key: value for key, value in cells.items() if key not in ("rollouts", "id")}
                for at, rollout in enumerate(cells["rollouts"]):
                    own = rollout if isinstance(rollout, dict) else {"response": rollout}
                    yield Record(_within(record, "rollout", at), shared | own)
            else:
                yield record
        except ProbelineError as error:
            raise ProbelineError(f"{place}: {error}.") from None
    if other_calls:
        log.warning("Left out %d model calls, such as a grader's, that are not in a sample's messages.", other_calls)
    if silent_spans:
        log.info("Left out %d spans that recorded no GenAI message or tool call.", silent_spans)


def _within(record: Record, noun: str, position: int) -> str:
    return f"{record.place.removesuffix(', row 0')}, {noun} {position}"
