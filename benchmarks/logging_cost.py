"""What the logs and the kept versions cost, as processor time over training time.

Runs with and without them differ by less than runs do anyway, so the work itself is timed.
"""

import time
from unittest import mock

from common import print_machine, trained

from yimpala.trainer.storage.folder import RunFolder
from yimpala.trainer.storage.logs import mirroring
from yimpala.trainer.storage.milestones import thinned

spent = []


def timed_thinning(milestones: list) -> list:
    began = time.perf_counter()
    kept = thinned(milestones)
    spent.append(time.perf_counter() - began)
    return kept


print_machine()
for preset in ("CartPole-v1", "throughput"):
    spent.clear()
    options = {"preset": preset, "seconds": 10, "csv": True, "tensorboard": True}
    keeping = mock.patch("yimpala.trainer.storage.recorder.thinned", timed_thinning)
    with keeping, trained("CartPole-v1", **options) as result:
        folder, began = RunFolder(result.path), time.process_time()
        with mirroring(folder, folder.config(), print):
            pass
        logs, seconds = time.process_time() - began, result.summary["train_seconds"]
    print(f"{preset}: logs {logs / seconds:.2%}, kept versions {sum(spent) / seconds:.2%}")
