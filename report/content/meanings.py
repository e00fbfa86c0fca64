"""What a run's staleness and its times mean, and what to do about them."""

import statistics

from ...trainer.diagnostics import forecast
from ...trainer.display import brief
from .curves import Columns
from .run_record import RunRecord

# Below this mean importance weight, the policy has moved far from the one that acted.
_LOW_WEIGHT = 0.9
_MUCH_STALENESS = 2  # versions


def staleness(run: RunRecord, columns: Columns) -> str:
    """Sentences on whether old samples cost the run anything, and what to change if they do."""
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
        if found.mean < _MUCH_STALENESS:
            return f"{behind} That is little, so there is nothing to change."
        return f"{behind} Nothing corrects for that, so it may hurt. Try --correction vtrace."
    if (
        run.summary.replay.samples and found.mean < _MUCH_STALENESS
    ):  # those would drag the weight down
        age = brief(run.summary.replay.staleness.mean)
        return (
            f"{behind} That is little, so there is nothing to change. Replayed steps are older by "
            f"design, {age} updates on average. For fewer of them, lower --replay-share."
        )
    weight = statistics.fmean([x for x in columns["mean_rho"] if x is not None] or [1])
    kept = f"The correction for that left the samples {weight:.0%} of their weight"
    if weight >= _LOW_WEIGHT:
        return f"{behind} {kept}, so it cost little. There is nothing to change."
    return f"{behind} {kept}. To see whether that slows learning, run `yimpala bench modes`."


def time_use(run: RunRecord) -> str:
    """Sentences on how long each role waits and, once that is measured, on what would help."""
    if not all(sum(parts.values()) for parts in run.times.values()):
        return "Nothing has been timed yet."
    actors, learner = (forecast.shares(run.times[x])["waiting"] for x in ("actors", "learner"))
    sentences = [f"The actors wait {actors:.0%} of their time and the learner {learner:.0%}."]
    if (usage := run.summary.usage()) and run.summary.cores:
        sentences += forecast.advice(usage, run.summary.cores)
    return " ".join(sentences)
