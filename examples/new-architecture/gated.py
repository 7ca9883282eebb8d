"""A gate on each token's features, then the highest window of five tokens."""

import probeline
from probeline.nn import Dense, RollingMax


class Gated(probeline.Architecture, name="gated-rolling"):
    def __init__(self, seeds, width, hidden=32, heads=4):
        super().__init__(seeds)
        self.signal = Dense(seeds, width, hidden)
        self.gate = Dense(seeds, width, hidden)
        self.heads = Dense(seeds, hidden, 2 * heads)  # queries, then values
        self.aggregation = RollingMax(window=5)

    def transform(self, x):  # [tokens, width] to [tokens, seeds, channels]
        return self.heads(self.signal(x) * self.gate(x).sigmoid())
