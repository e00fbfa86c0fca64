"""The format of each stored file. To change one, append a migration from the version before."""

from typing import Any

import msgspec
import numpy as np

from ...core.formats import Fields, Format


def _config_2(config: Fields) -> Fields:
    """Format 1 took all that is shaped like an image for pixels."""
    unused = {"action_mask": False, "info": [], "best_by": "none", "recurrent": 0}
    unused |= {"replay_ratio": 1.0, "sample_size": 256, "warmup": 256, "tau": 0.005}
    return unused | {"images": "pixels"} | config


def _policy_2(policy: Fields) -> Fields:
    return policy | {"network": policy["network"] | {"masked": False, "recurrent": 0}}


def _with_lengths(running: Any, elapsed: Any) -> Any:
    """An actor's running figures, which had no column for the episodes' lengths."""
    columns = (np.frombuffer(data, kind).reshape(shape) for kind, shape, data in (running, elapsed))
    table = np.column_stack(list(columns))
    return table.dtype.str, table.shape, table.tobytes()


def _checkpoint_2(checkpoint: Fields) -> Fields:
    """Format 1 kept all of a run's counters in one flat record, and had a fixed epsilon."""
    checkpoint["learner"]["least_epsilon"] = 1e-8
    del checkpoint["metrics_bytes"]
    flat = checkpoint.pop("tally")
    flat["snapshots"] = flat.pop("actors")
    for actor, snapshot in flat["snapshots"].items():
        snapshot["arrays"][3] = _with_lengths(snapshot["arrays"][3], snapshot["arrays"][1])
        flat["snapshots"][actor] = msgspec.msgpack.encode((1, snapshot))
    checkpoint["policy"] = _policy_2(checkpoint["policy"])
    counters = {
        "actors": {
            "usage": flat.pop("effort"),
            **{name: flat.pop(name) for name in ("hosts", "recoveries", "restarts")},
        },
        "evaluations": {
            "last": flat.pop("last_score"),
            "best": flat.pop("best_score"),
            "best_weights": flat.pop("best_weights"),
        },
        "learner_time": flat.pop("learner_time"),
    }
    return checkpoint | {"counters": counters | {"progress": flat}}


# A new option needs a migration here that gives old runs the value under which they were trained.
CONFIG_FORMAT = Format(_config_2)
# A checkpoint holds a policy, so a migration of the one needs a migration of the other.
POLICY_FORMAT = Format(_policy_2)
CHECKPOINT_FORMAT = Format(_checkpoint_2)
SEGMENT_FORMAT = Format()
SUMMARY_FORMAT = Format()
BENCH_FORMAT = Format()
TUNING_FORMAT = Format()
