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
# Other programs spoil a timing once they take this share of the cores.
_DISTURBED = 0.15
_FEWER_CALLS = (
    "Longer trajectories make fewer calls: raise --unroll or --envs-per-actor, and --batch-size."
)


Times = dict[str, dict[str, float]]  # each role's seconds, by the part of its loop


class LocalKernels(NamedTuple):
    """The kernels that run in the queue's process, as they do on the embedded engine."""

    actors: bool = False
    threads: int = 0  # the learner's


class Costs(NamedTuple):
    """The seconds that one step costs each role, leaving out the waits for another role."""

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
        """The costs of `trained` steps. `queue` is a step's processor time at the queue."""
        stepping = (actors.environment + actors.inference) / actors.steps
        without_gil = local.actors * stepping + local.threads * learner.gradient / trained
        return cls(
            actor=(sum(actors.seconds().values()) - actors.waiting) / actors.steps,
            learner=(learner.gradient + learner.transport + learner.bookkeeping) / trained,
            transport=max(queue - without_gil, 0),
        )


class Saturation(msgspec.Struct, frozen=True):
    """The number of actors, each like the run's, that would keep each part fully busy."""

    learner: float
    transport: float | None
    cores: float | None  # None where actors are on other machines

    def first(self) -> tuple[str, float]:
        """The name of the part that saturates first, and at how many actors, which may be < 1."""
        known = {name: x for name, x in msgspec.structs.asdict(self).items() if x is not None}
        return min(known.items(), key=lambda pair: pair[1])


class Usage(msgspec.Struct, frozen=True, kw_only=True):
    """Where the time of a run went, or of a typical one of several."""

    algo: str
    mode: str
    actors: int
    envs_per_actor: int | None  # this and the next three are None if they were not recorded
    overlap: bool | None  # also None where it does not apply
    model: str | None
    epochs: int | None
    pace: Pace | None
    native: bool
    cores_busy: float | None
    cores_taken: float | None
    saturation: Saturation
    time: Times


def forecast(costs: Costs, config: Config, load: Load, rate: float) -> Saturation:
    """How many actors would saturate each part, in a run that trains `rate` steps a second."""
    is_local = not (config.address or config.engine == "cluster") and load.own > 0
    usable_cores = cores() - _lost_cores(load.others, config.overlap)
    return Saturation(
        learner=costs.actor / costs.learner,
        transport=costs.actor / costs.transport if costs.transport else None,
        cores=costs.actor * rate * usable_cores / load.own if is_local else None,
    )


def _lost_cores(taken: float, overlap: bool | None) -> float:
    """The cores lost to other programs. Overlapped workers are many, and win half of them back."""
    return taken / 2 if overlap else taken


def outlook(run: Usage) -> str:
    """A sentence on the number of actors or copies at which the speed should level off."""
    if _is_at_simulator_limit(run):
        return "Speed levels off here, where the simulator serves no more copies."
    name, actors = run.saturation.first()
    limit = "the cores run out" if name == "cores" else f"the {name} saturates"
    size = _count_text(actors, "actor", "actors")
    if run.overlap:
        size = _count_text(actors * (run.envs_per_actor or 1), "copy", "copies")
    return f"In async, speed should level off near {size}, where {limit}."


def is_disturbed(taken: float, machine_cores: float) -> bool:
    """Whether other programs took enough of the cores to spoil a timing."""
    return taken >= _DISTURBED * machine_cores


def advice(run: Usage, machine_cores: int) -> list[str]:
    """Sentences on a run's speed: any disturbance, the bottleneck, its remedy and the forecast."""
    sentences = []
    if is_disturbed(taken := run.cores_taken or 0, machine_cores):
        sentences.append(
            f"Other programs took {taken:.1f} of the {machine_cores} cores, so speeds are lower "
            "than the machine's."
        )
    sentences.append(" ".join(bottleneck(run, machine_cores)))
    actors, learner = (shares(run.time[role]) for role in ("actors", "learner"))
    if run.mode != "async" and min(actors["waiting"], learner["waiting"]) > 0.2:
        sentences.append(
            f"The barrier costs too: actors wait {actors['waiting']:.0%} of the time and the "
            f"learner {learner['waiting']:.0%}. With --mode async they would overlap."
        )
    return [*sentences, outlook(run)]


def bottleneck(run: Usage, machine_cores: int) -> tuple[str, str]:
    """Two sentences: what holds the run back, and its remedy."""
    busy, taken = run.cores_busy or 0, run.cores_taken or 0
    actors, learner = (shares(run.time[role]) for role in ("actors", "learner"))
    limit, count = run.saturation.first()
    reached = run.actors >= _NEAR * count
    free = machine_cores - busy - _lost_cores(taken, run.overlap)
    spare = free >= (1 - _NEAR) * min(machine_cores, 4)
    if reached and limit == "cores" and not spare:
        # All slow down alike, so the side that waits less still shows where the work is.
        limit = "learner" if learner["waiting"] < actors["waiting"] else "cores"
    role, times = ("learner", learner) if reached and limit == "learner" else ("actors", actors)
    part = max((name for name in times if name != "waiting"), key=times.__getitem__)
    if reached and limit == "transport":
        return "The bottleneck is passing weights and trajectories.", _FEWER_CALLS
    cause, remedy = _remedies(run, actors, has_spare_cores=spare, is_unsaturated=not reached)[part]
    taking = f"which takes {times[part]:.0%} of the time of the {role}"
    return f"The bottleneck is {cause}, {taking}.", remedy


def _remedies(
    run: Usage, actors: Mapping[str, float], has_spare_cores: bool, is_unsaturated: bool
) -> dict[str, tuple[str, str]]:
    """For each part of a role's loop: its name in words, and what would make it cheaper."""
    has_room = is_unsaturated and (has_spare_cores or run.saturation.cores is None)
    opening = "Try more --actors, or" if has_room else "More actors would not help here: try"
    smaller = "a smaller --hidden" if run.model in (None, *MLPS) else "a smaller --model"
    options = algorithm_named(run.algo).options
    lighter = {
        "more --learner-threads": has_spare_cores,
        smaller: True,
        "a lower --replay-ratio": "replay_ratio" in options,
        "fewer --epochs": "epochs" in options and (run.epochs or 1) > 1,
    }
    return {
        "environment": (
            "stepping the environment",
            _environment_remedy(run, actors, has_room, opening),
        ),
        "simulated": ("the simulated delay", f"{opening} more --envs-per-actor."),
        "inference": ("choosing actions", f"{opening} {smaller}."),
        "transport": ("passing weights and trajectories", _FEWER_CALLS),
        "gradient": ("computing gradients", f"Try {' or '.join(filter(lighter.get, lighter))}."),
        "bookkeeping": ("logging and callbacks", "Try a larger --batch-size."),
    }


def _environment_remedy(
    run: Usage, actors: Mapping[str, float], has_room: bool, opening: str
) -> str:
    """What would help if stepping the environment is the bottleneck."""
    envs = run.envs_per_actor or 1
    is_overlapped = run.overlap or (run.pace and run.pace.waits)
    if _is_at_simulator_limit(run) or (run.overlap and not has_room):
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
    example = "" if waits or run.native else ", such as a compiled one"
    return f"{opening} a faster environment{example}."


def _is_at_simulator_limit(run: Usage) -> bool:
    return run.pace is not None and run.pace.limit in ("failure", "simulator")


def shares(times: Mapping[str, float]) -> dict[str, float]:
    """Each part's share of a role's time."""
    return {part: seconds / (sum(times.values()) or 1) for part, seconds in times.items()}


def _count_text(number: float, one: str, many: str) -> str:
    rounded = float(f"{max(number, 1):.2g}")
    return f"{rounded:,g} {many if rounded > 1 else one}"
