"""How many actors a run could use, from what a step cost each role, and what holds it back."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from ...actors.envs.pace import Pace
from ...actors.status import ActorUsage
from ...learner.algorithm import algorithm_named
from ...learner.loop import LearnerTime
from ...policy.parts.model_classes import MLPS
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

    @property
    def least(self) -> float:
        """That of the first to saturate."""
        return min(x for x in (self.learner, self.transport, self.cores) if x is not None)


class Usage(msgspec.Struct, frozen=True, kw_only=True):
    """Where the time of a run went, or of a typical one of several."""

    algo: str
    mode: str
    actors: int
    envs_per_actor: int | None  # None, in this and the next three: an earlier release's run
    overlap: bool | None  # also None where it does not apply
    model: str | None
    epochs: int | None
    pace: Pace | None
    native: bool
    game: bool = False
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
        costs.actor * rate * (cores() - _lost(load.others, config.overlap)) / load.own
        if local
        else None,
    )


def _lost(taken: float, overlap: bool | None) -> float:
    """Of the cores that other programs have taken. Many processes win a share of those back."""
    return taken / 2 if overlap else taken


def first_limit(saturation: Saturation) -> tuple[str, float]:
    """What saturates first, and at how many actors."""
    known = {
        name: actors
        for name, actors in msgspec.structs.asdict(saturation).items()
        if actors is not None
    }
    name = min(known, key=known.__getitem__)
    return name, max(known[name], 1)


def outlook(run: Usage) -> str:
    """The forecast in a sentence."""
    if _is_limited(run):
        return "Speed levels off here, where the simulator serves no more copies."
    name, actors = first_limit(run.saturation)
    limit = "the cores run out" if name == "cores" else f"the {name} saturates"
    size = _count(actors, "actor", "actors")
    if run.overlap:
        size = _count(max(run.saturation.least * (run.envs_per_actor or 1), 1), "copy", "copies")
    return f"In async, speed should level off near {size}, where {limit}."


def disturbance(taken: float, machine_cores: int) -> list[str]:
    """A sentence, if other programs took enough of the cores to spoil a timing."""
    sentence = (
        f"Other programs took {taken:.1f} of the {machine_cores} cores, so speeds are lower than "
        "the machine's."
    )
    return [sentence] if taken >= _DISTURBED * machine_cores else []


def advice(run: Usage, machine_cores: int) -> list[str]:
    """All that a run's times tell its user."""
    sentences = disturbance(run.cores_taken or 0, machine_cores)
    sentences.append(" ".join(bottleneck(run, machine_cores)))
    actors, learner = (_shares(run.time[role]) for role in ("actors", "learner"))
    if run.mode != "async" and min(actors["waiting"], learner["waiting"]) > 0.2:
        sentences.append(
            f"The barrier costs too: actors wait {actors['waiting']:.0%} of the time and the "
            f"learner {learner['waiting']:.0%}. With --mode async they would overlap."
        )
    return [*sentences, outlook(run)]


def bottleneck(run: Usage, machine_cores: int) -> tuple[str, str]:
    """What it is, and its remedy."""
    busy, taken = run.cores_busy or 0, run.cores_taken or 0
    actors, learner = (_shares(run.time[role]) for role in ("actors", "learner"))
    limit, count = first_limit(run.saturation)
    reached = run.actors >= _NEAR * count
    free = machine_cores - busy - _lost(taken, run.overlap)
    spare = free >= (1 - _NEAR) * min(machine_cores, 4)
    if reached and limit == "cores" and not spare:
        # All slow down alike, so the side that waits less still shows where the work is.
        limit = "learner" if learner["waiting"] < actors["waiting"] else "cores"
    role, times = ("learner", learner) if reached and limit == "learner" else ("actors", actors)
    part = max((name for name in times if name != "waiting"), key=times.__getitem__)
    if reached and limit == "transport":
        return "The bottleneck is passing weights and trajectories.", _CALLS
    cause, remedy = _remedies(run, actors, spare, not reached)[part]
    taking = f"which takes {times[part]:.0%} of the time of the {role}"
    return f"The bottleneck is {cause}, {taking}.", remedy


def _remedies(
    run: Usage, actors: Mapping[str, float], spare: bool, room: bool
) -> dict[str, tuple[str, str]]:
    """For each part of a loop: what it is, and what would help."""
    room = room and (spare or run.saturation.cores is None)
    first = "Try more --actors, or" if room else "More actors would not help here: try"
    smaller = "a smaller --hidden" if run.model in (None, *MLPS) else "a smaller --model"
    heeded = algorithm_named(run.algo).options
    lighter = {
        "more --learner-threads": spare,
        smaller: True,
        "a lower --replay-ratio": "replay_ratio" in heeded,
        "fewer --epochs": "epochs" in heeded and (run.epochs or 1) > 1,
    }
    return {
        "environment": ("stepping the environment", _for_environment(run, actors, room, first)),
        "simulated": ("the simulated delay", f"{first} more --envs-per-actor."),
        "inference": ("choosing actions", f"{first} {smaller}."),
        "transport": ("passing weights and trajectories", _CALLS),
        "gradient": ("computing gradients", f"Try {' or '.join(filter(lighter.get, lighter))}."),
        "bookkeeping": ("logging and callbacks", "Try a larger --batch-size."),
    }


def _for_environment(run: Usage, actors: Mapping[str, float], room: bool, first: str) -> str:
    envs = run.envs_per_actor or 1
    is_overlapped = run.overlap or (run.pace and run.pace.waits)
    if _is_limited(run) or (run.overlap and not room):
        return "More copies would not help here: try a faster environment."
    if run.pace and run.pace.limit not in (None, "allowed"):
        return f"{run.pace.copies_words().capitalize()}."
    if is_overlapped:
        more = f"--actors {2 * run.actors} --envs-per-actor {envs}"
        return f"If the simulator can serve more copies, try {more}."
    # Actors that compute keep a core busy each, as far as there are any.
    stepping = min(run.actors * actors["environment"], run.saturation.cores or 0)
    waits = (run.cores_busy or 0) + (run.cores_taken or 0) < 0.5 * stepping
    if waits and run.overlap is False:
        return f"Its steps wait, so try --overlap --envs-per-actor {max(envs, 16)}."
    may_compile = not (waits or run.native or run.game) and run.model in (None, *MLPS)
    return f"{first} a faster environment{', such as a CompiledEnv' if may_compile else ''}."


def _is_limited(run: Usage) -> bool:
    return run.pace is not None and run.pace.limit in ("failure", "simulator")


def _shares(times: Mapping[str, float]) -> dict[str, float]:
    return {part: seconds / (sum(times.values()) or 1) for part, seconds in times.items()}


def _count(number: float, one: str, many: str) -> str:
    rounded = float(f"{number:.2g}")
    return f"{rounded:,g} {many if rounded > 1 else one}"
