"""Scoring text with four probes of different layers and roles, against the deepest of them alone."""

import os
from dataclasses import replace

import probeline
from benchmarks.common import MODEL, SCRATCH, seconds, table
from probeline.demo.rows import demo_rows

READERS = {"all": (15, None), "user": (12, ("user",)), "assistant": (10, ("assistant",)), "low": (8, None)}


def probes_for(rows):
    """One briefly trained probe of the default size, set to read each place. Weights do not change its cost."""
    probe = probeline.train(rows, model=MODEL, recipe_options={"epochs": 1, "long_rows": 0})
    sources = {
        name: replace(probe.record.source, layers=(layer,), roles=roles) for name, (layer, roles) in READERS.items()
    }
    return {name: replace(probe, record=replace(probe.record, source=source)) for name, source in sources.items()}


if __name__ == "__main__":
    os.environ["PROBELINE_CACHE"] = SCRATCH.name
    rows = demo_rows()
    probes = probes_for([row | {"split": None} for row in rows if row["dataset"].startswith("short")][::20])
    dialogues = [row for row in rows if "messages" in row][:24:2]
    lines = []
    for given in (probes["all"], probes):
        probeline.score(given, dialogues[:1])  # Loads the model.
        lines.append(seconds(lambda given=given: probeline.score(given, dialogues), 3))
    one, four = lines
    table(
        f"`score` on {len(dialogues)} dialogues, in seconds",
        ["one probe", "four probes", "ratio"],
        [(f"{one:.2f}", f"{four:.2f}", f"{four / one:.2f}x")],
    )
