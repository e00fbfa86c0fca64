"""`--preset throughput` on stock environments, against stepping them alone."""

import tempfile

from common import Figure, print_heading, print_machine, print_row

import yimpala

FIGURES = "steps_per_second", "bare_per_second", "trained_share_of_bare"

print_machine()
print_heading("Environment", "Steps/s", "Bare rate, one core", "Share of the cores' bare rate")
for env in ("LunarLander-v3", "HalfCheetah-v5"):
    with tempfile.TemporaryDirectory() as out:
        result = yimpala.benchmark("throughput", env, preset="throughput", seconds=8, out=out)
    rates, bare, shares = ([t["figures"][f] for t in result.summary["trials"]] for f in FIGURES)
    print_row(env, Figure(rates), Figure(bare), Figure(shares, ".0%"))
