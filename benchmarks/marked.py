"""Marked against all-token training, on dialogues that say where a request was inserted.

python -m benchmarks.marked ROWS.jsonl    # rows with `messages`, and the request's position in them as `insert_at`
"""

import argparse
from dataclasses import replace

import probeline
from benchmarks.common import MODEL
from probeline.data import Mark, read_rows


def marked_dialogues(data):
    """The inserted message is marked, whatever its label."""
    return [
        replace(row, marks=(Mark(at, 0, len(row.messages[at].text)),))
        for row in read_rows(data)
        if len(row.messages) > 1 and (at := row.extra.get("insert_at")) is not None
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--layers", default="15")
    args = parser.parse_args()
    print(probeline.layers(marked_dialogues(args.data), model=args.model, layers=args.layers, scope="all"))


if __name__ == "__main__":
    main()
