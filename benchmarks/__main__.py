"""Run the speed comparisons, each in a process of its own."""

import argparse
import subprocess
import sys

from benchmarks.common import machine

TAKE_DATA = ("training", "extraction")
NAMES = (*TAKE_DATA, "scoring", "several", "memory", "monitor", "layers", "cascade", "pages", "verbs")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help=f"some of: {', '.join(NAMES)}")
parser.add_argument("--data", help="labelled rows or a store, in place of generated input")
args = parser.parse_args()
print(machine(), flush=True)
for name in args.names or NAMES:
    data = [args.data] if args.data and name in TAKE_DATA else []
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *data], check=True)
