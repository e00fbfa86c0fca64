"""A trained policy that acts without an engine."""

import functools
import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import NDArray

from ..core.arrays import Bytes, Doubles, Floats, Observations
from ..core.errors import InputError
from ..core.files import check_target, record_bytes, write_whole
from .inference import Inference
from .migrations import POLICY_FORMAT
from .network import EPISODE_LEFT
from .spaces import nest
from .spaces.actions import action_leaves, to_actions, to_batch
from .spaces.masks import MaskFormat, row_of
from .spaces.packing import reader
from .spaces.seats import joined_input
from .stored import StoredPolicies, StoredPolicy

_NEEDS_MASK = (
    "This policy was trained with action masks, so it needs one to choose a legal action. Give it "
    "as `act(obs, mask)`. If every action is legal, that is all ones."
)
_NEEDS_EPISODE = (
    "This policy is recurrent, so it needs the episode so far. Call `agent = policy.episode()` at "
    "each reset, and then `agent.act(obs)` or `agent.act(obs, mask)`."
)
_NO_STATES = np.zeros((0, 0), np.float32)


class Policy:
    """Maps an environment's observations to its actions. Get one from `yimpala.load`."""

    def __init__(self, stored: StoredPolicy) -> None:
        self.observation_space, self.action_space = stored.own_spaces
        self._stored, self._state_size = stored, stored.network.state_size
        self._inference = Inference(stored)
        self._read = reader(stored.known_spaces[0], stored.network.pieces, InputError)
        self._lock = threading.Lock()
        self._rng = np.random.default_rng()

    def act(
        self,
        obs: Any,
        mask: Any = None,
        *,
        sample: bool = False,
        rng: np.random.Generator | None = None,
    ) -> Any:
        """The likeliest legal action for one observation or, with `sample`, one drawn by `rng`."""
        return self._act(obs, mask, sample, rng)

    def act_many(
        self,
        batch: Any,
        masks: Any = None,
        *,
        sample: bool = False,
        rng: np.random.Generator | None = None,
    ) -> Any:
        """Act on a batch or a list of observations. Returns actions as a vector env takes them."""
        observations = self._unbatched(batch)
        outputs = self._outputs(self._rows(observations))
        commands = self._commands(outputs, self._masks(observations, masks), sample, rng)
        return to_batch(self.action_space, commands)

    def probabilities(self, obs: Any, mask: Any = None) -> Any:
        """The chance of each Discrete action. Several choices get a list, with an array each.

        A Dict or a Tuple gets its own structure, with None for each Box.
        """
        return self._probabilities(obs, mask)

    def value(self, obs: Any) -> float:
        """The discounted return expected from one observation, in the rewards it trained on."""
        return self._value(obs)

    def episode(self) -> "EpisodeAgent":
        """Make an agent for one episode. A recurrent policy's agent remembers what it has seen."""
        return EpisodeAgent(self)

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write the policy as one .msgpack file, which `yimpala.load` opens on its own."""
        check_target(Path(file), ".msgpack")
        write_whole(Path(file), record_bytes(stored_of(self), POLICY_FORMAT))

    def __reduce__(self) -> tuple[type["Policy"], tuple[StoredPolicy]]:
        # A policy can be copied, or be an opponent inside an environment in a child process.
        return Policy, (self._stored,)

    def _flatten(self, obs: Any) -> Observations:
        try:
            return self._read(joined_input(obs, self._stored.seat, None))
        except InputError:
            raise
        except (TypeError, ValueError):
            raise InputError(
                f"Expected one observation of {self.observation_space}, but got {obs!r:.200}."
            ) from None

    def _outputs(self, rows: Observations, states: Floats = _NO_STATES) -> Floats:
        """Run the network. A recurrent one needs the episodes' `states`, and advances them."""
        if self._state_size and not len(states):
            raise InputError(_NEEDS_EPISODE)
        if not len(rows):
            return np.zeros((0, 0), np.float32)
        with self._lock:
            return self._inference.outputs(rows, states)

    def _act(self, obs: Any, mask: Any, sample: bool, rng: Any, state: Floats = _NO_STATES) -> Any:
        masks = self._masks([obs], None if mask is None else [mask])
        commands = self._commands(self._outputs(self._row(obs), state), masks, sample, rng)
        return to_actions(self.action_space, commands)[0]

    def _commands(
        self, outputs: Floats, masks: Bytes, sample: bool, rng: np.random.Generator | None
    ) -> Doubles:
        if rng is not None and not isinstance(rng, np.random.Generator):
            raise InputError("rng must be a generator, such as numpy.random.default_rng(seed).")
        return self._inference.commands(outputs, masks, (rng or self._rng) if sample else None)

    def _probabilities(self, obs: Any, mask: Any, state: Floats = _NO_STATES) -> Any:
        masks = self._masks([obs], None if mask is None else [mask])
        outputs = self._outputs(self._row(obs), state)
        if not len(groups := self._inference.layout.groups):
            raise InputError(f"Actions in {self.action_space} have a density, not probabilities.")
        logs = self._inference.log_probs(outputs, masks)[: groups.sum(), 0]
        chances = np.split(np.exp(logs, dtype=np.float64), np.cumsum(groups)[:-1])
        # In float64, NumPy's `choice` asks for a sum closer to 1 than float32 leaves it.
        chances, leaves = [choice / choice.sum() for choice in chances], list[Any]()
        for leaf in action_leaves(self.action_space):
            if isinstance(leaf.space, gymnasium.spaces.Discrete):
                leaves += chances[leaf.indices]
            else:
                leaves.append(None if leaf.is_box else chances[leaf.indices])
        return nest(self.action_space, iter(leaves))

    def _value(self, obs: Any, state: Floats = _NO_STATES) -> float:
        outputs, network = self._outputs(row := self._row(obs), state), self._stored.network
        if not network.has_value:
            raise InputError("This policy has no value: it has no critic, or a central one.")
        with self._lock:
            [value] = self._inference.values(row, outputs)
        units = self._stored.weights.units_of(self._stored.seat)
        left = outputs[network.output_of(EPISODE_LEFT), 0] if units.per_episode else 0
        return units.scale * float(value) + units.offset + units.per_episode * float(left)

    @functools.cached_property
    def _mask_format(self) -> MaskFormat:
        return MaskFormat(self.observation_space, self.action_space)

    def _masks(self, observations: Sequence[Any], given: Any) -> Bytes:
        """The checked, flat mask of each observation: the given one, or else its own, if any."""
        if given is None and self._stored.network.head.masked:
            if not self._mask_format.in_observation:
                raise InputError(_NEEDS_MASK)
            given = list(map(self._mask_format.of_observation, observations))
        if given is None:
            return np.zeros((len(observations), 0), np.uint8)
        is_by_leaf = isinstance(given, tuple) and isinstance(
            self.action_space, gymnasium.spaces.Tuple
        )
        if is_by_leaf or isinstance(given, Mapping):
            given = [row_of(given, row) for row in range(len(observations))]
        if not hasattr(given, "__len__") or len(given) != len(observations):
            raise InputError(f"Expected a mask for each of the {len(observations)} observations.")
        masks = np.array(list(map(self._mask_format.flat, given))).reshape(
            -1, self._mask_format.size
        )
        self._mask_format.check(masks)
        return masks.astype(np.uint8)

    def _unbatched(self, batch: Any) -> Any:
        """Split a batch into observations. A vector env batches a Dict or a Tuple by leaf."""
        space = self.observation_space
        is_by_leaf = isinstance(space, gymnasium.spaces.Tuple) and isinstance(batch, tuple)
        try:
            if is_by_leaf or isinstance(batch, Mapping):
                return list(iterate(batch_space(space, 1), batch))
            return batch if isinstance(batch, np.ndarray) and batch.ndim else list(batch)
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f"Expected a batch of observations of {space}, but got {batch!r:.200}."
            ) from None

    def _rows(self, observations: Any) -> Observations:
        """Check several observations, and flatten each to a row of the network's inputs."""
        space, inputs = self.observation_space, self._stored.network.inputs
        if self._stored.network.pieces:
            return np.array(list(map(self._flatten, observations)))
        whole = isinstance(observations, np.ndarray) and observations.shape[1:] == space.shape
        box = isinstance(space, gymnasium.spaces.Box)
        if box and inputs > 1 and any(map(np.isscalar, observations[:1])):
            raise InputError("Expected a batch of observations. For one, call `act`.")
        if whole and box and self._stored.seat is None:
            return _finite_floats(observations.reshape(-1, inputs))
        return _finite_floats(np.array(list(map(self._row, observations))).reshape(-1, inputs))

    def _row(self, obs: Any) -> Observations:
        """Check one observation, and flatten it to a batch of one row."""
        row, inputs = self._flatten(obs)[None], self._stored.network.inputs
        if self._stored.network.pieces:  # packing has checked it
            return row
        # With the channels at the other end, an image would have as many numbers.
        module = self._stored.network.module
        shape = module.shape if module else self.observation_space.shape or ()
        permuted = len(shape) > 1 and np.ndim(obs) == len(shape) and np.shape(obs) != shape
        if row.shape != (1, inputs) or permuted:
            raise InputError(
                f"Expected one observation of {self.observation_space}, "
                f"which has {inputs} numbers, but got {np.shape(obs) if permuted else row.size}."
            )
        return _finite_floats(row)


def stored_of(policy: Policy) -> StoredPolicies:
    """A loaded policy as a file would hold it."""
    return StoredPolicies((policy._stored,))


class EpisodeAgent:
    """A policy within one episode. Only `act` advances the episode's recurrent state."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._state = np.zeros((1, policy._state_size), np.float32)

    def act(
        self,
        obs: Any,
        mask: Any = None,
        *,
        sample: bool = False,
        rng: np.random.Generator | None = None,
    ) -> Any:
        """Choose the action for the episode's next observation, as `Policy.act` does."""
        action = self._policy._act(obs, mask, sample, rng, state := self._state.copy())
        self._state = state  # not before, so that a refused call can be made again
        return action

    def probabilities(self, obs: Any, mask: Any = None) -> Any:
        """The chance of each action for the next observation, as in `Policy.probabilities`."""
        return self._policy._probabilities(obs, mask, self._state.copy())

    def value(self, obs: Any) -> float:
        """The discounted return expected from the episode's next observation."""
        return self._policy._value(obs, self._state.copy())


def _finite_floats(rows: NDArray[Any]) -> Observations:
    """Refuse NaN and infinity, and convert to float32, or to float64 if digits would be lost.

    Float32 is preferred because each dtype has its own kernel to compile.
    """
    exact = np.can_cast(rows.dtype, np.float32)
    rows = np.array(rows, np.float32 if exact else np.float64, order="C")
    if not np.isfinite(rows).all():
        raise InputError("The observation holds NaN or infinity.")
    if exact or abs(rows).max(initial=0) > np.finfo(np.float32).max:
        return rows
    narrow = rows.astype(np.float32)
    return narrow if (narrow == rows).all() else rows
