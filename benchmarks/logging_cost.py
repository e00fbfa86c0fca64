"""What the logs and the kept versions cost, as processor time over training time.

Runs with and without them differ by less than runs do anyway, so the work itself is timed.
"""

import time
from unittest import mock

from common import print_heading, print_machine, print_row, trained

import yimpala
from yimpala.trainer.progress.milestones import thinned
from yimpala.trainer.storage.folder import RunFolder
from yimpala.trainer.storage.logs import mirroring

spent = []


def timed_thinning(milestones: list) -> list:
    began = time.perf_counter()
    kept = thinned(milestones)
    spent.append(time.perf_counter() - began)
    return kept


print_machine()
print_heading("Preset", "CSV and TensorBoard", "Versions for the replay", "Size of the report")
for preset in ("CartPole-v1", "throughput"):
    spent.clear()
    options = {"preset": preset, "seconds": 10, "csv": True, "tensorboard": True}
    keeping = mock.patch("yimpala.trainer.running.recorder.thinned", timed_thinning)
    with keeping, trained("CartPole-v1", **options) as result:
        folder, began = RunFolder(result.path), time.process_time()
        with mirroring(folder, folder.config(), print):
            pass
        logs, seconds = time.process_time() - began, result.summary["train_seconds"]
        size = f"{len(yimpala.view(result).html) / 1e3:.0f} KB"
    print_row(f"`{preset}`", f"{logs / seconds:.2%}", f"{sum(spent) / seconds:.2%}", size)
