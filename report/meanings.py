"""What a run's staleness and its times mean, and what to do about them."""

import statistics

from ..trainer.diagnostics import forecast
from ..trainer.display import brief, share
from .lines import Columns
from .runs import RunRecord

# Below this mean importance weight, the policy has moved far from the one that acted.
_LOW_WEIGHT = 0.9
_MUCH = 2
_LONG_WAIT = 0.2
_FRESHER = "Try fewer --actors, a smaller --queue-size or a lower --lr"


def staleness(run: RunRecord, columns: Columns) -> str:
    """Whether old samples are costing it anything."""
    found, algo = run.summary.staleness, run.settings["algo"]
    if run.is_off_policy:
        replay = run.summary.replay
        age = f" A replayed step was {brief(replay.staleness.mean)} updates old on average."
        age = age if replay.samples else ""
        return (
            f"{algo} learns from a replay buffer, and is made for old data.{age} "
            "Staleness needs no attention here. To learn from newer data, lower --replay-size."
        )
    if not found.histogram:
        return "No samples had been trained on by then."
    if not found.max:
        return "Every sample came from the newest policy, so staleness cost nothing. Leave it so."
    behind = f"A sample came from a policy {found.mean:.2f} updates behind the learner, on average."
    if run.settings["correction"] == "none":
        if found.mean < _MUCH:
            return f"{behind} That is little, so there is nothing to change."
        return f"{behind} Nothing corrects for that, so it may hurt. Try --correction vtrace."
    if run.summary.replay.samples and found.mean < _MUCH:  # those would drag the weight down
        age = brief(run.summary.replay.staleness.mean)
        return (
            f"{behind} That is little, so there is nothing to change. Replayed steps are older by "
            f"design, {age} updates on average. For fewer of them, lower --replay-share."
        )
    weight = statistics.fmean([x for x in columns["mean_rho"] if x is not None] or [1])
    kept = f"The correction for that left the samples {weight:.0%} of their weight"
    if weight >= _LOW_WEIGHT:
        return f"{behind} {kept}, so it cost little. There is nothing to change."
    return (
        f"{behind} {kept}, so it slows learning. {_FRESHER}, and check with `yimpala bench modes`."
    )


def time_use(run: RunRecord) -> str:
    """Who waits for whom, and what would help."""
    if not all(sum(parts.values()) for parts in run.times.values()):
        return "Nothing has been timed yet."
    actors, learner = (share(run.times[role], "waiting") for role in ("actors", "learner"))
    if min(actors, learner) > _LONG_WAIT:
        meaning, remedy = (
            "each waits for the other",
            "A larger --batch-size makes fewer such waits.",
        )
    elif actors > _LONG_WAIT:
        meaning, remedy = (
            "the learner sets the pace",
            "Try a smaller network, or less reuse of data.",
        )
    elif learner > _LONG_WAIT:
        meaning, remedy = "the actors set the pace", "Try more --actors, if there are free cores."
    else:
        meaning, remedy = "both are kept busy", "More speed would take more cores."
    waits = f"The actors wait {actors:.0%} of their time and the learner {learner:.0%}"
    return " ".join([f"{waits}, so {meaning}.", *(_advice(run) or [remedy])])


def bottleneck(run: RunRecord) -> str:
    """In one sentence."""
    if (usage := run.summary.usage()) and run.summary.cores:
        return forecast.bottleneck(usage, run.summary.cores)[0]
    # Without a forecast, the side that waits less shows where the work is.
    busy = {role: parts for role, parts in run.times.items() if sum(parts.values())}
    if not busy:
        return ""
    role = min(busy, key=lambda name: share(busy[name], "waiting"))
    part = max(busy[role].keys() - {"waiting"}, key=busy[role].__getitem__)
    taken = share(busy[role], part)
    return f"The bottleneck is the {role}, whose largest cost is {part}, at {taken:.0%}."


def _advice(run: RunRecord) -> list[str]:
    usage = run.summary.usage()
    return forecast.advice(usage, run.summary.cores) if usage and run.summary.cores else []
