"""What fuzz tests share."""

import itertools
import os
import random
import time


def generators(quick):
    """A seeded generator for each round: `quick` rounds, then more until NNSPEC_FUZZ_SECONDS have passed."""
    end = time.monotonic() + float(os.environ.get("NNSPEC_FUZZ_SECONDS", "0"))
    seeds = itertools.takewhile(lambda seed: seed < quick or time.monotonic() < end, itertools.count())
    return ((seed, random.Random(seed)) for seed in seeds)
