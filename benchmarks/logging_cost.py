"""What the logs and the kept versions cost: interleaved runs with both, and with neither."""

import contextlib
import statistics
from unittest import mock

from common import print_machine, summary_of

print_machine()
for preset in ("CartPole-v1", "throughput"):
    ratios = []
    for seed in range(8):
        rates = {}
        for logged in (seed % 2 == 0, seed % 2 == 1):
            keep_none = mock.patch("yimpala.trainer.books.thinned", lambda _: [])
            with contextlib.nullcontext() if logged else keep_none:
                logs = {"csv": logged, "tensorboard": logged}
                summary = summary_of("CartPole-v1", preset=preset, seconds=5.5, seed=seed, **logs)
            rates[logged] = summary["steps_per_second"]
        ratios.append(rates[True] / rates[False])
    low, median, high = statistics.quantiles(ratios)
    print(f"{preset}: with over without {median:.3f} (quartiles {low:.3f} to {high:.3f})")
