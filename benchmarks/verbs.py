"""Each verb on 1,000 short rows and on 10,000. The model is tiny, so the times are those of probeline's own code."""

import time
from pathlib import Path

import probeline
from benchmarks.common import SCRATCH, table
from tests.tiny import make_model, toy_rows


def timed(count, model):
    """CPU seconds by verb."""
    folder, times = Path(SCRATCH.name, str(count)), {}

    def run(verb, *arguments, **options):
        start = time.process_time()
        result = getattr(probeline, verb)(*arguments, **options)
        times[verb] = time.process_time() - start
        return result

    rows = toy_rows(count)
    store = run("extract", rows, folder / "store", model=model)
    probe = run("train", store)
    run("score", probe, store)
    run("evaluate", probe, store, report=folder / "report.html")
    run("calibrate", probe, [{**row, "text": f"{row['text']} again"} for row in rows])
    run("show", probe, store, folder / "pages")
    run("stress", probe, rows, rows=count // 100, lengths=[64])
    marked = run("mark", rows, regex=r"^\w+")
    run("layers", marked.rows, folder / "layers", model=model, layers="1,2")
    return times


if __name__ == "__main__":
    model = str(make_model(Path(SCRATCH.name, "model")))
    _, small, large = (timed(count, model) for count in (200, 1000, 10_000))
    lines = ((verb, f"{small[verb]:.2f}", f"{large[verb]:.2f}", f"{large[verb] / small[verb]:.1f}x") for verb in small)
    table("Verbs, in CPU seconds", ["verb", "1,000 rows", "10,000 rows", "growth"], lines)
