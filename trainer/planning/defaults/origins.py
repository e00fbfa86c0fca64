"""Says where each of a run's settings came from, for the first line of a run and for a dry run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...options.config import Config
from .tables import Setting

# What decides an option that neither the user nor a file of defaults has set.
_DERIVED_FROM = {
    "action_mask": "the game's observations",
    "actors": "the cores",
    "batch_size": "actors, envs_per_actor and unroll",
    "envs_per_actor": "batch_size, replay_share, unroll and actors",
    "episode_cap": "the environment's time limit",
    "eval_every": "steps",
    "images": "the observations",
    "lr_horizon": "steps and budget",
    "minibatches": "batch_size",
    "model": "the observations",
    "overlap": "the kind of environment",
    "queue_size": "actors",
    "replay_size": "the machine's memory",
    "steps": "budget",
    "target_return": "the environment's reward threshold",
    "unroll": "batch_size, actors and envs_per_actor",
}


class Origins(NamedTuple):
    """A new run's recipe and preset, and the origin of each option's value."""

    recipe: str
    preset: str
    options: Mapping[str, str]

    def words(self) -> str:
        """The recipe and any preset, as in "recipe vector, preset CartPole-v1"."""
        return f"recipe {self.recipe}" + f", preset {self.preset}" * (self.preset != "none")


def origins_of(
    config: Config, defaults: Mapping[str, Setting], given: Mapping[str, str]
) -> dict[str, str]:
    """The origin of each option. `given` has the origins of those that go over the `defaults`."""

    def origin(name: str, value: Any) -> str:
        before = defaults.get(name, Setting(Config.model_fields[name].default, "default"))
        is_derived = name in _DERIVED_FROM and before.value != value
        return f"derived from {_DERIVED_FROM[name]}" if is_derived else before.origin

    return {name: given.get(name) or origin(name, value) for name, value in config}
