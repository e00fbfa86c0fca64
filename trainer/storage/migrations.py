"""The format of each stored file. To change one, append a migration from the version before."""

from ...core.formats import Fields, Format


def _checkpoint_2(checkpoint: Fields) -> Fields:
    """Format 1 kept all of a run's counters in one flat record, and had a fixed epsilon."""
    checkpoint["learner"]["least_epsilon"] = 1e-8
    del checkpoint["metrics_bytes"]
    flat = checkpoint.pop("tally")
    flat["snapshots"] = flat.pop("actors")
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
CONFIG_FORMAT = Format()
# A checkpoint holds a policy, so a migration of the one needs a migration of the other.
POLICY_FORMAT = Format()
CHECKPOINT_FORMAT = Format(_checkpoint_2)
SUMMARY_FORMAT = Format()
BENCH_FORMAT = Format()
