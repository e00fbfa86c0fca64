"""Lays the defaults for a task beneath the options that the user has given.

From the bottom, they are the options' own defaults, the algorithm's, the task's recipe, and any
preset. `train` and `pretrain` both get their configs here.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ....actors.envs.task import Task
from ....learner.algorithm import algorithm_named
from ....policy.spaces import Spaces, action_layout, observation_size
from ...options.checking import validate
from ...options.config import Config
from ..models import kind_of_images, with_model
from .presets import SHAPING, preset_for, preset_table
from .recipes import recipe_for, recipe_table
from .tables import Setting, settings_in, values_of

# A run of this many steps learns from each once. Shorter ones replay them, the more the shorter:
# 8 times at 1M steps, and 32 times at 100K.
_STEPS_WITHOUT_REPLAY, _REPLAY_POWER = 30_000_000, 0.6
# A shorter run needs a second pass, to make enough gradient steps. That would carry its policy
# beyond its data, so it gets a rho floor. Under noise that is a bias, so it fades by these steps.
_FEW_STEPS, _RHO_FLOOR = 50_000, 0.95
_REPLAY_STEPS, _REPLAY_BYTES = 1_000_000, 2**27
_MINIBATCH = 256
FROM_BATCH = "derived from batch_size"


class Layered(NamedTuple):
    """A config with every default filled in."""

    config: Config
    defaults: dict[str, Setting]  # beneath what the user has given


class Defaults(NamedTuple):
    """The recipe and the preset of a task, and what the user has given."""

    recipe: str
    preset: str
    given: Mapping[str, Any]
    first: Config  # of those given options that shape the task and its network
    spaces: Spaces
    compiled: bool

    @classmethod
    def of(
        cls,
        first: Config,
        given: Mapping[str, Any],
        spaces: Spaces,
        env_id: str | None,
        preset: str | None = None,
        task: Task | None = None,
    ) -> "Defaults":
        """Find the recipe and the preset that apply. A dataset has no `task`."""
        compiled = bool(task and task.compiled)
        recipe = recipe_for(spaces[0], first.images, is_game=bool(task and task.game))
        return cls(recipe, preset_for(preset, env_id), given, first, spaces, compiled)

    def layered(self, steps: float | None = None) -> Layered:
        """The config. `steps` are those that the run is likely to make, if its pace tells."""
        algo = self._algorithm()
        defaults = {"algo": algo} | self._settings(algo.value)
        cpu_cnn = defaults.pop("cpu_cnn", Setting({}, "")).value
        images = {"images": kind_of_images(self.first, self.spaces[0])}
        stated = {name: x.value for name, x in defaults.items() if x.value != "auto"}
        config = validate(stated | dict(self.given) | images)
        derived = self._derived(config, steps or config.steps or config.budget)
        defaults |= {name: derived[name] for name in defaults.keys() - stated.keys()}
        config = validate(values_of(defaults) | dict(self.given) | images)
        config = with_model(config, self.spaces[0], cpu_cnn, self.first.images, self.compiled)
        return Layered(config, defaults)

    def _algorithm(self) -> Setting:
        """The algorithm: the user's, the one that --hindsight needs, the preset's, or impala."""
        if "algo" in self.given:
            return Setting(self.first.algo, "given")
        if self.first.hindsight:
            has_choices = len(action_layout(self.spaces[1]).groups)
            return Setting(
                "dqn" if has_choices else "sac", "derived from hindsight and the actions"
            )
        if algo := preset_table(self.preset).get("algo"):
            return Setting(algo, f"preset {self.preset}")
        return Setting(self.first.algo, "default")

    def _settings(self, algo: str) -> dict[str, Setting]:
        """What the algorithm, the recipe and the preset say for an algorithm."""
        algorithm = algorithm_named(algo)
        own = {name: Setting(x, f"algorithm {algo}") for name, x in algorithm.defaults.items()}
        if algorithm.fine_tuned_by:  # `train --init` goes on with its network
            return self._settings(algorithm.fine_tuned_by) | own
        first, found = self.first, dict[str, Setting]()
        tables = {f"recipe {self.recipe}": recipe_table(self.recipe)}
        tables[f"preset {self.preset}"] = preset_table(self.preset)
        no_steps = not first.steps and (first.seconds or first.target_return is not None)
        switches = dict(first) | {"compiled": self.compiled, "no_steps": no_steps}
        for _ in range(2):  # the first pass finds the switches that the files set themselves
            found = dict(own)
            for origin, table in tables.items():
                found |= settings_in(table, origin, algo, switches)
            switches |= {name: x.value for name, x in found.items() if name not in self.given}
        has_bonus = algorithm.is_off_policy or (
            "adaptive" in algorithm.options and switches["adaptive"]
        )
        layout = action_layout(self.spaces[1])
        if not (has_bonus or len(layout.groups)):
            found["entropy_cost"] = Setting(0.0, "derived from the actions, which have no choice")
        left_out = *SHAPING, "algo", *(() if layout.stds else ["log_std"])
        return {name: x for name, x in found.items() if name not in left_out}

    def _derived(self, config: Config, steps: float) -> dict[str, Setting]:
        """The values of the options that a file may leave to `auto`."""
        reuse = {n: Setting(x, "derived from steps") for n, x in reuse_for(config, steps).items()}
        if config.max_staleness == 0 or config.correction == "none":
            reuse["replay_share"] = Setting(0.0, "derived from max_staleness and correction")
        fitting = _REPLAY_BYTES // (4 * observation_size(self.spaces[0]))
        size = max(min(_REPLAY_STEPS, fitting), config.batch_size)
        return reuse | {
            "batch_size": Setting(_batch_for(steps), "derived from steps"),
            "gamma": Setting(_discount_for(steps), "derived from steps"),
            "replay_size": Setting(size, "derived from the observations' size"),
            "minibatches": Setting(minibatches_for(config.batch_size), FROM_BATCH),
        }


def reuse_for(config: Config, steps: float) -> dict[str, float]:
    """How a run of so many steps reuses them, where a recipe leaves that to `auto`."""
    uses = (_STEPS_WITHOUT_REPLAY / steps) ** _REPLAY_POWER
    # Whole trajectories, so that the actors' environments add up to the fresh steps.
    fresh = max(round(config.batch_size / uses / config.unroll), 1) * config.unroll
    return {
        "replay_share": max(1 - fresh / config.batch_size, 0.0),
        "epochs": 2 if steps < _FEW_STEPS else 1,
        "rho_floor": round(_RHO_FLOOR * min(max(2 - 2 * steps / _FEW_STEPS, 0), 1), 2),
    }


def _batch_for(steps: float) -> int:
    """The `auto` batch size: the largest power of two that makes 250 updates, from 512 to 2048."""
    return 1 << min(max(int(math.log2(steps / 250)), 9), 11)


def _discount_for(steps: float) -> float:
    """The `auto` gamma: 0.995 at 100K steps. Looking further ahead takes more steps to learn."""
    return round(1 - min(max(0.005 * (100_000 / steps) ** 0.25, 0.002), 0.01), 3)


def minibatches_for(batch_size: int) -> int:
    """The minibatches of a batch, where a recipe leaves them to `auto`."""
    return max(batch_size // _MINIBATCH, 1)
