"""Token probes for 20 layers, against a loop over scikit-learn's liblinear.

python -m benchmarks.layers [--layers 20] [--tokens 4188] [--width 8192]
"""

import argparse
import time

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from benchmarks.common import table
from probeline.studies.layers.logistic import fit_logistic

C, TESTED = 0.01, 1000


def activations(seed, tokens, width, even):
    """float16 tokens with a weak class direction. Unless `even`, variance falls by rank around a shared mean."""
    random, labels = np.random.default_rng(seed), np.arange(tokens) % 2
    x = random.standard_normal((tokens, width), np.float32)
    if not even:
        x *= 12 * np.arange(1, width + 1, dtype=np.float32) ** -0.5
        x += 0.3 * random.standard_normal(width, np.float32)
    x[labels == 1] += 0.02 * random.standard_normal(width, np.float32)
    return x.astype(np.float16), labels


def measure(layers, tokens, width, even, clock):
    ours = theirs = 0
    for layer in range(layers):
        x, labels = activations(layer, tokens + TESTED, width, even)
        x, new, labels = x[:tokens], x[tokens:].astype(float), labels[:tokens]
        start = clock()
        fitted = fit_logistic(x.astype(np.float32), labels[None], np.full((1, tokens), C))
        middle = clock()
        LogisticRegression(C=C, solver="liblinear", max_iter=1000).fit(x, labels)
        ours, theirs = ours + middle - start, theirs + clock() - middle
    # Convergence takes liblinear longer, so it is checked on the last layer and not timed.
    converged = LogisticRegression(C=C, solver="liblinear", max_iter=1000, tol=1e-8).fit(x, labels)
    gap = np.abs(converged.predict_proba(new)[:, 1] - expit(new @ fitted.weight[0] + fitted.bias[0])).max()
    return f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}x", f"{gap:.0e}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=20)
    parser.add_argument("--tokens", type=int, default=4188)
    parser.add_argument("--width", type=int, default=8192)
    parser.add_argument("--even", action="store_true", help="equal variance in every direction, liblinear's best case")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy with other work")
    args = parser.parse_args()
    clock = time.process_time if args.cpu_time else time.perf_counter
    table(
        f"Token probes: {args.layers} layers, {args.tokens:,} generated tokens of width {args.width:,}",
        ["liblinear, s", "probeline, s", "speed-up", "largest gap in probability to converged liblinear"],
        [measure(args.layers, args.tokens, args.width, args.even, clock)],
    )


if __name__ == "__main__":
    main()
