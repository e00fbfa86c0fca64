"""The format of each stored file. To change one, append a migration from the version before."""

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
from ..options.files import with_later_options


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
    for weights in filter(
        None, [learner["weights"], counters["evaluations"]["best_weights"], *kept]
    ):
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


def _diverged(trial: Fields) -> bool:
    return str(trial.get("error")).startswith("The gradient of update")


def _bench_2(bench: Fields) -> Fields:
    """Format 1 did not tell a setting's own failure from an outside one.

    And a finding had the path of the best run, which is wrong once the folder has moved.
    """
    findings = [x for x in bench.get("findings", []) if not x.startswith("The leader's best run")]
    trials = [t | {"diverged": _diverged(t)} for t in bench.get("trials", [])]
    variants = {x: with_later_options(c, 2) for x, c in bench.get("variants", {}).items()}
    return bench | {"trials": trials, "variants": variants, "findings": findings}


def _bench_3(bench: Fields) -> Fields:
    """Format 2 had 0 for what was not measured, and "never" for a target that lacked episodes."""
    target, on_curves = bench.get("target_return"), bench.get("scored_by") == bench.get("target_of")
    for trial in bench.get("trials", []):
        figures, curve = trial["figures"], trial["curve"]
        if figures.get("steps_per_second") == 0:
            figures["steps_per_second"] = None
        is_there = target is not None and on_curves and curve and curve[-1][2] >= target
        if is_there and figures.get("steps_to_target") is None:
            figures["unconfirmed"] = 1
    if (baseline := bench.get("baseline")) and len(
        {x.get("arguments") for x in bench["tasks"].values()}
    ) > 1:
        baseline["score"] = None  # a mean over unlike environments
    return bench | {"scores_repeat": False}


def _tuning_2(tuning: Fields) -> Fields:
    """Nor did a search."""
    trials = tuning.get("trials", [])
    tuning = tuning | {"config": with_later_options(tuning["config"], 2)}
    return tuning | {"trials": [t | {"state": "diverged"} if _diverged(t) else t for t in trials]}


def _tuning_3(tuning: Fields) -> Fields:
    """Format 2 counted its runs' seeds up from the search's own."""
    return tuning | {"first_seed": tuning["config"]["seed"], "scores_repeat": False}


def _segment_2(rows: Fields) -> Fields:
    """Format 1 had a row for each transition, which is a stretch of one step."""
    obs, actions, terminated = (unpacked(rows[name]) for name in ("obs", "action", "terminated"))
    final_obs = unpacked(rows["next_obs"])[~terminated]
    sizes = Sizes(1, actions.shape[1], np.int64, linked=True)
    steps = Steps.zeros(sizes, len(obs), len(final_obs), len(obs))
    frames = np.concatenate([obs, final_obs])
    steps.obs[:, 0], steps.final_obs[:, 0] = np.split(np.arange(len(frames)), [len(obs)])
    steps.actions[:], steps.places[:, 0] = actions, -1
    steps.rewards[:], steps.ends[:] = (
        unpacked(rows["reward"]),
        np.where(terminated, TERMINATED, CUT),
    )
    columns = {name: packed(array) for name, _, array in steps.columns()}
    return {"steps": columns, "versions": rows["version"], "frames": packed(frames)}


CHECKPOINT_FORMAT = Format(_checkpoint_2, _checkpoint_3, _checkpoint_4)
SCORE_FORMAT = Format(_score_2)
SEGMENT_FORMAT = Format(_segment_2)
BENCH_FORMAT = Format(_bench_2, _bench_3)
TUNING_FORMAT = Format(_tuning_2, _tuning_3)
