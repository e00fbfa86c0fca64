"""The format of each stored file. To change one, append a migration from the version before."""

from typing import Any

import msgspec
import numpy as np

from ...core.formats import Fields, Format


def _array(packed: Any) -> Any:
    kind, shape, data = packed
    return np.frombuffer(data, kind).reshape(shape)


def _packed(array: Any) -> Any:
    return array.dtype.str, array.shape, array.tobytes()


def _config_2(config: Fields) -> Fields:
    """Format 1 took all that is shaped like an image for pixels."""
    unused = {"action_mask": False, "info": [], "best_by": "none", "recurrent": 0}
    unused |= {"replay_ratio": 1.0, "sample_size": 256, "warmup": 256, "tau": 0.005}
    return unused | {"images": "pixels"} | config


def _policy_2(policy: Fields) -> Fields:
    return policy | {"network": policy["network"] | {"masked": False, "recurrent": 0}}


def _with_lengths(running: Any, elapsed: Any) -> Any:
    """An actor's running figures, which had no column for the episodes' lengths."""
    return _packed(np.column_stack([_array(running), _array(elapsed)]))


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


def _config_3(config: Fields) -> Fields:
    """Under Atari's preprocessing, format 2 counted the time limit in frames, four to a step."""
    arguments = config.get("env_args")
    frames = arguments.get("max_episode_steps") if isinstance(arguments, dict) else None
    if config.get("preprocess") != "atari" or type(frames) is not int or frames < 1:
        return config
    return config | {"env_args": config["env_args"] | {"max_episode_steps": -(-frames // 4)}}


def _checkpoint_3(checkpoint: Fields) -> Fields:
    """Format 2 had plain moments for its statistics."""
    from ...learner.reward_scale import RewardScale  # late, for a quick --help
    from ...policy.normalise import Statistics

    learner, counters = checkpoint["learner"], checkpoint["counters"]
    seen, returns = learner["observations"], learner["returns"]
    statistics = Statistics.of(seen["count"], _array(seen["mean"]), _array(seen["variance"]))
    scale = RewardScale.of(returns["count"], *(_array(returns[x])[0] for x in ("mean", "variance")))
    learner["observations"] = {"table": _packed(statistics.table)}
    learner["returns"] = {"table": _packed(scale.table), "factor": scale.factor}
    kept = [weights for weights, *_ in counters["progress"]["milestones"]]
    for weights in filter(
        None, [learner["weights"], counters["evaluations"]["best_weights"], *kept]
    ):
        _widen_scaling(weights)
    return checkpoint | {"policy": _policy_3(checkpoint["policy"])}


def _policy_3(policy: Fields) -> Fields:
    _widen_scaling(policy["weights"])
    return policy


def _widen_scaling(weights: Fields) -> None:
    """Format 2 kept it in float32."""
    weights["scaling"] = _packed(_array(weights["scaling"]).astype(np.float64))


def _diverged(trial: Fields) -> bool:
    return str(trial.get("error")).startswith("The gradient of update")


def _bench_2(bench: Fields) -> Fields:
    """Format 1 did not tell a setting's own failure from an outside one."""
    return bench | {"trials": [t | {"diverged": _diverged(t)} for t in bench.get("trials", [])]}


def _tuning_2(tuning: Fields) -> Fields:
    """Nor did a search."""
    trials = tuning.get("trials", [])
    return tuning | {"trials": [t | {"state": "diverged"} if _diverged(t) else t for t in trials]}


# A new option needs a migration here that gives old runs the value under which they were trained.
CONFIG_FORMAT = Format(_config_2, _config_3)
# A checkpoint holds a policy, so a migration of the one needs a migration of the other.
POLICY_FORMAT = Format(_policy_2, _policy_3)
CHECKPOINT_FORMAT = Format(_checkpoint_2, _checkpoint_3)
SEGMENT_FORMAT = Format()
SUMMARY_FORMAT = Format()
BENCH_FORMAT = Format(_bench_2)
TUNING_FORMAT = Format(_tuning_2)
