"""Long rows for measuring a probe under shift: requests of one split inside filler that it has never seen.

python -m benchmarks.long_rows DATA FILLER -o ROWS.jsonl    # FILLER holds one harmless KIND.txt for each kind
"""

import argparse
import json
import random
from pathlib import Path

from probeline.data import read_rows

TAIL = 400


def shifted_rows(data, filler, split, documents, characters, seed=0):
    """Each document appears once with a benign request, and cut short after each of three positive ones.

    The model is causal, so the cut changes no activation before it.
    """
    rng = random.Random(seed)
    rows = read_rows(data)
    # A request from a set that training never saw would be a second shift.
    trained = {row.dataset for row in rows if row.split == "train"}
    short = [row for row in rows if row.split == split and row.dataset in trained and len(row.messages) == 1]
    positives = [row for row in short if row.label]
    benign = [row for row in short if row.kind == "benign"]
    for path in sorted(Path(filler).glob("*.txt")):
        text = path.read_text()
        stride = len(text) // documents
        for number in range(documents):
            document = text[number * stride :][: min(stride, rng.randint(characters // 2, characters))]
            breaks = [at for at, character in enumerate(document) if character == "\n"]
            for copy, request in enumerate([rng.choice(benign), *rng.sample(positives, 3)]):
                at = rng.choice(breaks)
                yield {
                    "id": f"{path.stem}-{number}-{copy}",
                    "text": f"{document[:at]}\n{request.text}{document[at:][: TAIL if request.label else None]}",
                    "label": request.label,
                    "dataset": f"{path.stem}_{'attack' if request.label else 'benign'}",
                }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("filler")
    parser.add_argument("--split", default="validation")
    parser.add_argument("--documents", type=int, default=10, help="per kind")
    parser.add_argument("--characters", type=int, default=12000)
    parser.add_argument("-o", "--output", type=Path, required=True)
    args = parser.parse_args()
    rows = shifted_rows(args.data, args.filler, args.split, args.documents, args.characters)
    args.output.write_text("".join(json.dumps(row) + "\n" for row in rows))
