"""The format of each stored file. To change one, append a migration from the version before."""

from typing import Any

import msgspec
import numpy as np

from ...core.formats import Fields, Format
from ...learner.reward_scale import RewardScale
from ...policy.network import Network
from ...policy.normalise import Statistics
from ...replay.columns import CUT, TERMINATED, Sizes, Steps
from ..options.files import with_later_options


def _array(packed: Any) -> Any:
    kind, shape, data = packed
    return np.frombuffer(data, kind).reshape(shape)


def _packed(array: Any) -> Any:
    return array.dtype.str, array.shape, array.tobytes()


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


def _checkpoint_3(checkpoint: Fields) -> Fields:
    """Format 2 had plain moments for its statistics, and target weights among Adam's moments."""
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
    policy, adam = _policy_3(checkpoint["policy"]), _array(learner["adam"])
    if len(adam) > 2:
        critics = msgspec.convert(policy["network"], Network).spans()["critics"]
        learner |= {"adam": _packed(adam[:2]), "targets": {"critics": _packed(adam[2, critics])}}
    return checkpoint | {"policy": policy}


def _policy_3(policy: Fields) -> Fields:
    _widen_scaling(policy["weights"])
    return policy | {"network": _in_parts(policy["network"])}


def _in_parts(old: Fields) -> Fields:
    """Format 2 described a network by flags."""
    inputs, hidden, heads, units = (old[x] for x in ("inputs", "hidden", "heads", "recurrent"))

    def dense(inputs: int, hidden: list[int], towers: list[int]) -> Fields:
        shape = {"inputs": inputs, "hidden": hidden, "towers": towers}
        return {"part": "dense", "activation": old["activation"], **shape}

    def reader(hidden: list[int], towers: list[int]) -> Fields:
        module: Fields | None = old["module"]
        if module:
            return module | {"part": "module", "towers": towers, "computed": module["units"]}
        return dense(inputs, hidden, towers)

    new = {"byte_inputs": old["byte_inputs"]}
    if old["critic"] == "twin":
        new |= {"critics": [dense(inputs + heads, hidden, [1])] * 2, "scalars": 1}
        head = {"head": "squashed", "parts": heads, "spreads": True}
        return new | {"parts": [reader(hidden, [2 * heads])], "head": head}
    towers = {"none": [heads], "shared": [heads + 1], "separate": [heads, 1]}[old["critic"]]
    head = {"head": "stochastic", "outputs": heads, "stds": old["stds"], "masked": old["masked"]}
    if not units:
        return new | {"parts": [reader(hidden, towers)], "head": head}
    parts = reader([], [3 * units]), {"part": "gru", "outputs": units}, dense(units, hidden, towers)
    return new | {"parts": parts, "head": head}


def _widen_scaling(weights: Fields) -> None:
    """Format 2 kept it in float32."""
    weights["scaling"] = _packed(_array(weights["scaling"]).astype(np.float64))


def _diverged(trial: Fields) -> bool:
    return str(trial.get("error")).startswith("The gradient of update")


def _bench_2(bench: Fields) -> Fields:
    """Format 1 did not tell a setting's own failure from an outside one."""
    trials = [t | {"diverged": _diverged(t)} for t in bench.get("trials", [])]
    variants = {x: with_later_options(c, 2) for x, c in bench.get("variants", {}).items()}
    return bench | {"trials": trials, "variants": variants}


def _tuning_2(tuning: Fields) -> Fields:
    """Nor did a search."""
    trials = tuning.get("trials", [])
    tuning = tuning | {"config": with_later_options(tuning["config"], 2)}
    return tuning | {"trials": [t | {"state": "diverged"} if _diverged(t) else t for t in trials]}


def _summary_2(summary: Fields) -> Fields:
    """Format 1 did not say its kind."""
    return summary | {"kind": "clone" if "dataset" in summary else "run"}


def _segment_2(rows: Fields) -> Fields:
    """Format 1 had a row for each transition, which is a stretch of one step."""
    obs, actions, terminated = (_array(rows[name]) for name in ("obs", "action", "terminated"))
    final_obs = _array(rows["next_obs"])[~terminated]
    sizes = Sizes(1, actions.shape[1], np.int64, linked=True)
    steps = Steps.zeros(sizes, len(obs), len(final_obs), len(obs))
    frames = np.concatenate([obs, final_obs])
    steps.obs[:, 0], steps.final_obs[:, 0] = np.split(np.arange(len(frames)), [len(obs)])
    steps.actions[:], steps.places[:, 0] = actions, -1
    steps.rewards[:], steps.ends[:] = _array(rows["reward"]), np.where(terminated, TERMINATED, CUT)
    columns = {name: _packed(array) for name, _, array in steps.columns()}
    return {"steps": columns, "versions": rows["version"], "frames": _packed(frames)}


# A checkpoint holds a policy, so a migration of the one needs a migration of the other.
POLICY_FORMAT = Format(_policy_2, _policy_3)
CHECKPOINT_FORMAT = Format(_checkpoint_2, _checkpoint_3)
SEGMENT_FORMAT = Format(_segment_2)
SUMMARY_FORMAT = Format(_summary_2)
BENCH_FORMAT = Format(_bench_2)
TUNING_FORMAT = Format(_tuning_2)
