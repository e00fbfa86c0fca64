"""Clones 100 expert episodes of LunarLander-v3, then trains from the clone and from nothing."""

import os
import tempfile

from common import print_heading, print_machine, print_row, summary_of, trained

import yimpala
from yimpala.trainer.display import brief

ENV = "LunarLander-v3"

print_machine()
print_heading("Seed", "The expert's score", "The clone's", "Steps to 200 from it", "From nothing")
with tempfile.TemporaryDirectory() as folder, trained(ENV, steps=1e6) as expert:
    os.environ["MINARI_DATASETS_PATH"] = folder
    best = yimpala.record(expert, dataset="expert-v0", seed=1, progress=False)["mean_return"]
    for seed in range(3):
        clone = yimpala.pretrain("expert-v0", out=f"{folder}/{seed}", seed=seed, progress=False)
        steps = (summary_of(ENV, init=init, seed=seed)["steps_to_target"] for init in (clone, None))
        scores = (f"{score:.0f}" for score in (best, clone.summary["mean_return"]))
        print_row(seed, *scores, *(brief(count) if count else "∞" for count in steps))
