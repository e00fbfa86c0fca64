"""Splits the machine's cores between the actors and the learner, by what each costs.

Costs are estimates in multiply-adds, so that a seed means one run on one machine. Only a slow
step that has been timed counts as its `seconds`.
"""

import itertools
import math

from ...actors.envs.task import Task
from ...learner.algorithm import algorithm_of
from ...policy.parts.model_classes import MLPS
from ...policy.spaces import action_layout, observation_size
from ..diagnostics.machine import cores, memory_bytes
from ..options.config import Config

# A step of a compiled environment with its recording, and of a cheap Gymnasium one.
_COMPILED_STEP, _GYMNASIUM_STEP = 6_000, 1_000_000
_GAME_STEP = 3_000_000  # one agent's decision, in a cheap game
_DRAWING = 700  # making one number of an image, as on Atari
# A forward pass, for each number of its image. Actors are counted before any network is built.
_CNN_WORK = {"small-cnn": 300, "a3c-cnn": 100, "nature-cnn": 330, "impala-cnn": 2000}
# A trajectory's calls take about as long as this, under the GIL that all roles share.
_CALLS = 30_000_000
_PER_SECOND = 4e10
_BYTES_PER_ACTOR = 800e6  # twice what a child with PyTorch takes


def _step_costs(config: Config, task: Task, seconds: float) -> tuple[float, float]:
    """The cost of one step to an actor, and its cost to the learner."""
    environment = _COMPILED_STEP if task.is_native else _GAME_STEP if task.game else _GYMNASIUM_STEP
    heads = action_layout(task.action_space).heads
    inputs, units = observation_size(task.observation_space), config.recurrent
    if cnn := _CNN_WORK.get(config.model):
        environment += _DRAWING * inputs
    stepping = seconds * _PER_SECOND or environment
    widths = units or inputs, *config.hidden, heads
    recurrence = 3 * units * (inputs + 2 * units)  # its own product runs at half the speed
    if config.model in MLPS:
        forward = sum(a * b for a, b in itertools.pairwise(widths))
    else:  # a user's model is not built yet, and counts as a step
        forward = cnn * inputs if cnn else environment
    learning = algorithm_of(config).cost() * forward
    learning += 3 * config.epochs * recurrence / (1 - config.replay_share)
    return stepping + forward + recurrence, 0 if config.names_gpu else learning


def _split_cores(config: Config, task: Task, seconds: float) -> tuple[int, int]:
    """How many cores the actors should get, and how many the learner's threads."""
    acting, learning = _step_costs(config, task, seconds)
    actors = round(cores() * acting / (acting + learning))
    # One more of each fills the other side's pauses, which pays only where calls count for little.
    spare = config.fresh_size * acting > 10 * _CALLS
    return min(max(actors + spare, 1), cores()), min(max(cores() - actors + spare, 1), cores())


def default_actors(config: Config, task: Task, seconds: float = 0) -> int:
    """The number of actors: their share of the cores, as far as a batch can be dealt among them."""
    if config.step_delay:  # which takes no core, and is there to show several actors
        return min(cores(), 2 if task.compiled else 8)
    wanted = min(_split_cores(config, task, seconds)[0], 1024)
    if not task.compiled:
        wanted = max(min(wanted, int(memory_bytes() / _BYTES_PER_ACTOR)), 1)
    length = config.unroll * task.lanes  # the steps that one environment adds to a batch
    if envs := task.vector_size or config.envs_per_actor:
        # Each further actor adds to the batch, so more than a few would change what is learnt.
        return min(wanted, max(config.fresh_size // (envs * length), 2 if task.compiled else 8))
    lanes = math.ceil(config.fresh_size / length)
    worthwhile = int(config.fresh_size * _step_costs(config, task, seconds)[0] / _CALLS)
    # Each has a whole number of environments, which must not round the batch up by much.
    counts = range(1, min(wanted, worthwhile) + 1)
    fitting = max((n for n in counts if math.ceil(lanes / n) * n <= 1.1 * lanes), default=1)
    return math.ceil(lanes / math.ceil(lanes / fitting))  # the fewest with as few environments each


def default_threads(config: Config, task: Task, seconds: float = 0) -> int:
    """The number of the learner's threads: its share of the cores, or all that the actors leave."""
    if config.mode == "sync" or config.address or config.engine == "cluster":
        return cores()
    return max(_split_cores(config, task, seconds)[1], cores() - (config.actors or 0))
