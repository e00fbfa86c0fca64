"""Lays the defaults for a task beneath the options that the user has given.

`train` and `pretrain` both get their configs here.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...actors.envs.task import Task
from ...policy.spaces import Space, Spaces
from ..options.checking import validate
from ..options.config import Config
from .models import kind_of_images, preset_kinds, with_model
from .presets import Layers


class Layered(NamedTuple):
    """A config with every default filled in."""

    config: Config
    tuned: dict[str, Any]  # the defaults beneath it
    longest_unroll: int  # that an unroll which the user has not set may grow to


class Defaults(NamedTuple):
    """The files of defaults that apply to a task, and what the user has given."""

    layers: Layers
    given: Mapping[str, Any]
    observations: Space
    asked_images: str  # the `images` that the user asked for, which may be auto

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
        """Find the files of defaults that apply. A dataset has no `task`.

        `first` is a config of those given options that choose among the files.
        """
        images = {"images": kind_of_images(first, spaces[0])}
        cheap, game = not (task and task.is_separate), bool(task and task.game)
        kinds = preset_kinds(first.model_copy(update=images), *spaces, cheap=cheap, game=game)
        compiled = bool(task and task.compiled)
        layers = Layers(preset, env_id, kinds, compiled, bool(first.recurrent))
        return cls(layers, {**given, **images}, spaces[0], first.images)

    def layered(self, algo: str | None, more: Sequence[str] = ()) -> Layered:
        """The config for an algorithm, or for the preset's, with `more` kinds of defaults."""
        tuned, longest, cpu_cnn = self.layers.options(algo, more)
        config = validate(tuned | dict(self.given))
        compiled = self.layers.compiled
        config = with_model(config, self.observations, cpu_cnn, self.asked_images, compiled)
        return Layered(config, tuned, longest)
