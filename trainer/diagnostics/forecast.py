"""How many actors a run could use, from what a step cost each role, and what holds it back."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from ...actors.status import ActorUsage
from ...learner.algorithm import algorithm_named
from ...learner.loop import LearnerTime
from ..options.config import Config
from .machine import Load, cores

# A limit counts as reached when the actors are this near it.
_NEAR = 0.8
# Other programs are worth a word from this share of the cores.
_DISTURBED = 0.15
_CALLS = (
    "Longer trajectories make fewer calls: raise --unroll or --envs-per-actor, and --batch-size."
)


Times = dict[str, dict[str, float]]  # each role's seconds, by the part of its loop


class LocalKernels(NamedTuple):
    """The kernels that run in the queue's process, as they do on the embedded engine."""

    actors: bool = False
    threads: int = 0  # the learner's


class Costs(NamedTuple):
    """Seconds of a step, leaving out the waits for another role."""

    actor: float
    learner: float
    # Processor time that only one thread can spend at once: in the queue's process, under its GIL.
    transport: float

    @classmethod
    def of(
        cls,
        actors: ActorUsage,
        learner: LearnerTime,
        trained: int,
        queue: float,
        local: LocalKernels,
    ) -> "Costs":
        """From what the roles have counted. `queue` is a step's processor time in its process."""
        stepping = (actors.environment + actors.inference) / actors.steps
        without_gil = local.actors * stepping + local.threads * learner.gradient / trained
        return cls(
            (sum(actors.seconds().values()) - actors.waiting) / actors.steps,
            (learner.gradient + learner.transport + learner.bookkeeping) / trained,
            max(queue - without_gil, 0),
        )


class Saturation(msgspec.Struct, frozen=True):
    """The number of actors, each like the run's, that would keep each of these fully busy."""

    learner: float
    transport: float | None
    cores: float | None  # None where actors are on other machines


class Usage(msgspec.Struct, frozen=True, kw_only=True):
    """Where the time of a run went, or of a typical one of several."""

    algo: str
    mode: str
    actors: int
    native: bool
    cores_busy: float | None
    cores_taken: float | None
    saturation: Saturation
    time: Times


def forecast(costs: Costs, config: Config, load: Load, rate: float) -> Saturation:
    """Each limit is an actor's cost of a step over its own."""
    local = not (config.address or config.engine == "cluster") and load.own > 0
    return Saturation(
        costs.actor / costs.learner,
        costs.actor / costs.transport if costs.transport else None,
        costs.actor * rate * (cores() - load.others) / load.own if local else None,
    )


def first_limit(saturation: Saturation) -> tuple[str, float]:
    """What saturates first, and at how many actors."""
    known = {
        name: actors
        for name, actors in msgspec.structs.asdict(saturation).items()
        if actors is not None
    }
    name = min(known, key=known.__getitem__)
    return name, max(known[name], 1)


def outlook(saturation: Saturation) -> str:
    """The forecast in a sentence."""
    name, actors = first_limit(saturation)
    limit = "the cores run out" if name == "cores" else f"the {name} saturates"
    return f"In async, speed should level off near {_count(actors)}, where {limit}."


def disturbance(taken: float, machine_cores: int) -> list[str]:
    """A sentence, if other programs took enough of the cores to spoil a timing."""
    sentence = (
        f"Other programs took {taken:.1f} of the {machine_cores} cores, so speeds are lower than "
        "the machine's."
    )
    return [sentence] if taken >= _DISTURBED * machine_cores else []


def advice(run: Usage, machine_cores: int) -> list[str]:
    """The bottleneck and its remedy."""
    busy, taken = run.cores_busy or 0, run.cores_taken or 0
    sentences = disturbance(taken, machine_cores)
    actors, learner = (_shares(run.time[role]) for role in ("actors", "learner"))
    limit, count = first_limit(run.saturation)
    reached = run.actors >= _NEAR * count
    free = machine_cores - busy - taken
    spare = free >= (1 - _NEAR) * min(machine_cores, 4)
    if reached and limit == "cores" and not spare:
        # All slow down alike, so the side that waits less still shows where the work is.
        limit = "learner" if learner["waiting"] < actors["waiting"] else "cores"
    role, times = ("learner", learner) if reached and limit == "learner" else ("actors", actors)
    part = max((name for name in times if name != "waiting"), key=times.__getitem__)
    if reached and limit == "transport":
        sentences.append(f"The bottleneck is passing weights and trajectories. {_CALLS}")
    else:
        cause, remedy = _remedies(run, spare, not reached)[part]
        sentences.append(
            f"The bottleneck is {cause}, which takes {times[part]:.0%} of the time of the {role}. "
            + remedy
        )
    if run.mode != "async" and min(actors["waiting"], learner["waiting"]) > 0.2:
        sentences.append(
            f"The barrier costs too: actors wait {actors['waiting']:.0%} of the time and the "
            f"learner {learner['waiting']:.0%}. With --mode async they would overlap."
        )
    return [*sentences, outlook(run.saturation)]


def _remedies(run: Usage, spare: bool, room: bool) -> dict[str, tuple[str, str]]:
    """For each part of a loop: what it is, and what would help."""
    elsewhere = run.saturation.cores is None
    more = "Try more --actors" if room and (spare or elsewhere) else ""
    faster = "a faster environment" + ("" if run.native else ", such as a CompiledEnv")
    first = f"{more}, or" if more else "More actors would not help here: try"
    threads = "more --learner-threads, " if spare else ""
    replays = "replay_ratio" in algorithm_named(run.algo).options
    reuse = "a lower --replay-ratio" if replays else "fewer --epochs, if they are above 1"
    return {
        "environment": ("stepping the environment", f"{first} {faster}."),
        "simulated": ("the simulated delay", f"{first} more --envs-per-actor."),
        "inference": ("choosing actions", f"{first} a smaller --hidden."),
        "transport": ("passing weights and trajectories", _CALLS),
        "gradient": ("computing gradients", f"Try {threads}a smaller --hidden, or {reuse}."),
        "bookkeeping": ("logging and callbacks", "Try a larger --batch-size."),
    }


def _shares(times: Mapping[str, float]) -> dict[str, float]:
    return {part: seconds / (sum(times.values()) or 1) for part, seconds in times.items()}


def _count(actors: float) -> str:
    rounded = float(f"{actors:.2g}")
    return f"{rounded:,g} {'actors' if rounded > 1 else 'actor'}"
