"""The formats of a run's files. To change one, append a migration from the version before."""

import math
from typing import Any

import msgspec
import numpy as np

from ...core.codec import packed, unpacked
from ...core.formats import Fields, Format
from ...learner.normalisation.reward_scale import RewardScale
from ...learner.normalisation.statistics import Statistics
from ...policy.migrations import as_tuple, in_layers, policy_2, policy_3, policy_4, widen_scaling
from ...policy.network import Network
from ...replay.columns import CUT, TERMINATED, Sizes, Steps
from ..progress.records import Figures


def _with_lengths(running: Any, elapsed: Any) -> Any:
    """An actor's running figures, which had no column for the episodes' lengths."""
    return packed(np.column_stack([unpacked(running), unpacked(elapsed)]))


def _checkpoint_2(checkpoint: Fields) -> Fields:
    """Format 1 kept all of a run's counters in one flat record, and had a fixed epsilon."""
    checkpoint["learner"]["least_epsilon"] = 1e-8
    del checkpoint["metrics_bytes"]
    flat = checkpoint.pop("tally")
    flat["snapshots"] = flat.pop("actors")
    for actor, snapshot in flat["snapshots"].items():
        snapshot["arrays"][3] = _with_lengths(snapshot["arrays"][3], snapshot["arrays"][1])
        flat["snapshots"][actor] = msgspec.msgpack.encode((1, snapshot))
    checkpoint["policy"] = policy_2(checkpoint["policy"])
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
    statistics = Statistics.of(seen["count"], unpacked(seen["mean"]), unpacked(seen["variance"]))
    scale = RewardScale.of(
        returns["count"], *(unpacked(returns[x])[0] for x in ("mean", "variance"))
    )
    learner["observations"] = {"table": packed(statistics.table)}
    learner["returns"] = {"table": packed(scale.table), "factor": scale.factor}
    kept = [weights for weights, *_ in counters["progress"]["milestones"]]
    best = counters["evaluations"]["best_weights"]
    for weights in filter(None, [learner["weights"], best, *kept]):
        widen_scaling(weights)
    policy, adam = policy_3(checkpoint["policy"]), unpacked(learner["adam"])
    if len(adam) > 2:
        critics = msgspec.convert(in_layers(policy["network"]), Network).spans()["critics"]
        learner |= {"adam": packed(adam[:2]), "targets": {"critics": packed(adam[2, critics])}}
    return checkpoint | {"policy": policy}


def _checkpoint_4(checkpoint: Fields) -> Fields:
    """Format 3 took any leader for the best, and else the peak. Neither may get lost."""
    scores, progress = (checkpoint["counters"][name] for name in ("evaluations", "progress"))
    leader, last = scores.pop("best"), scores["last"]
    scores |= {"leader": leader, "leader_weights": scores.pop("best_weights")}
    if leader and last and leader["env_steps"] != last["env_steps"]:
        scores["lead"] = "clear"
    if peak := progress.get("peak"):
        measure, total = peak["rank"]
        peak |= {"has_fallen": True, "rank": (0.0 if measure == total else measure, total)}
    return _with_tuples(checkpoint)


def _with_tuples(checkpoint: Fields) -> Fields:
    """A checkpoint of format 3, with all that belongs to a policy in a tuple of policies."""
    learner, counters = checkpoint["learner"], checkpoint["counters"]
    scores, progress, pool = counters["evaluations"], counters["progress"], counters.get("pool")
    for record in filter(None, [progress.get("peak"), *scores.get("rated", ())]):
        record["weights"] = as_tuple(record["weights"])
    progress["milestones"] = [(as_tuple(first), *rest) for first, *rest in progress["milestones"]]
    scores["leader_weights"] = scores["leader_weights"] and as_tuple(scores["leader_weights"])
    if pool:
        pool["versions"] = list(map(as_tuple, pool["versions"]))
    policies = as_tuple(dict(learner))  # each reads its own fields, and passes over the rest
    return checkpoint | {"learner": learner | policies, "policy": policy_4(checkpoint["policy"])}


def _score_2(baseline: Fields) -> Fields:
    """Format 1 had a baseline's score and the difference, but not the policy's own score."""
    conditions = {name: baseline[name] for name in ("task", "episodes")}
    shared = {"conditions": conditions | {"seed": None, "sampled": None}}
    returns = {name: baseline[name] for name in ("mean_return", "task_return")}
    paired = {name: baseline[name] for name in ("difference", "low", "high")}
    ours = shared | {"env_steps": baseline["env_steps"], "mean_return": math.nan}
    theirs = returns | shared | {"env_steps": 0, "player": baseline["name"]}
    verdict = {"ours": ours, "theirs": theirs, "measure": "mean_return", "paired": paired}
    return {"score": ours, "best": baseline["best"], "environment": {}, "verdict": verdict}


def with_task_return(figures: Figures, options: Fields) -> Figures:
    """A metrics row has no format, but up to 0.2.0 it lacked `recent_episodes` and `task_return`.

    The latter stays unknown if the run had wrappers, or a function that may have hidden some.
    """
    if figures.recent_episodes is not None or options["wrappers"] or not options["env"]:
        return figures
    return msgspec.structs.replace(figures, task_return=figures.mean_return)


def _segment_2(rows: Fields) -> Fields:
    """Format 1 had a row for each transition, which is a stretch of one step."""
    obs, actions, terminated = (unpacked(rows[name]) for name in ("obs", "action", "terminated"))
    final_obs = unpacked(rows["next_obs"])[~terminated]
    sizes = Sizes(1, actions.shape[1], np.int64, linked=True)
    steps = Steps.zeros(sizes, len(obs), len(final_obs), len(obs))
    frames = np.concatenate([obs, final_obs])
    steps.obs[:, 0], steps.final_obs[:, 0] = np.split(np.arange(len(frames)), [len(obs)])
    steps.actions[:], steps.places[:, 0] = actions, -1
    steps.rewards[:] = unpacked(rows["reward"])
    steps.ends[:] = np.where(terminated, TERMINATED, CUT)
    columns = {name: packed(array) for name, _, array in steps.columns()}
    return {"steps": columns, "versions": rows["version"], "frames": packed(frames)}


CHECKPOINT_FORMAT = Format(_checkpoint_2, _checkpoint_3, _checkpoint_4)
SCORE_FORMAT = Format(_score_2)
OLD_SCORES_FOLDER = "baselines"  # where 0.3.0 kept its scores, which have format 1
SEGMENT_FORMAT = Format(_segment_2)
