"""Clones 100 expert episodes of LunarLander-v3, then trains from the clone and from nothing."""

import os
import tempfile

from common import print_machine, summary_of, trained

import yimpala

ENV = "LunarLander-v3"

print_machine()
with tempfile.TemporaryDirectory() as folder, trained(ENV, steps=1e6) as expert:
    os.environ["MINARI_DATASETS_PATH"] = folder
    print(f"expert: {yimpala.evaluate(expert)['mean_return']:.1f}")
    yimpala.record(expert, dataset="expert-v0", seed=1, progress=False)
    for seed in range(3):
        clone = yimpala.pretrain("expert-v0", out=f"{folder}/{seed}", seed=seed, progress=False)
        cloned, fresh = (
            summary_of(ENV, init=init, seed=seed)["steps_to_target"] for init in (clone, None)
        )
        print(
            f"clone {seed}: {yimpala.evaluate(clone)['mean_return']:.1f},",
            f"made in {clone.summary['train_seconds']:.1f} s;",
            f"steps to 200: {cloned} from it, {fresh} from nothing",
            flush=True,
        )
