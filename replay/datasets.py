"""Episodes to and from Minari datasets."""

import contextlib
import functools
import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import psutil
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector.utils import concatenate, create_empty_array

from ..core.arguments import tagged, untagged
from ..core.errors import InputError, suggestion
from ..core.files import json_text, writing
from ..core.imports import need
from ..policy.spaces import Space, action_layout, leaves_of, nest, observation_size
from ..policy.spaces.actions import commands_of
from ..policy.spaces.masks import KEY, MaskFormat, can_mask
from ..policy.spaces.packing import Piece, packed
from ..policy.spaces.reading import flattener
from .columns import CUT, TERMINATED, Sizes, Steps
from .trajectory import Episode

minari = need("minari", "A dataset")
need("h5py", "A dataset")
_Storage = minari.dataset.minari_storage.MinariStorage


_OPTIONS = "yimpala_environment"
_SPEC_ARGUMENTS = "yimpala_spec_arguments"  # Minari's own copy has lists in place of tuples


def _path(name: str) -> Any:
    """The folder of the dataset with this id, which need not exist."""
    try:
        minari.dataset.minari_dataset.parse_dataset_id(name)
        return minari.storage.get_dataset_path(name).absolute()  # the environment may move
    except (ValueError, TypeError):
        raise InputError(
            f"Bad dataset id {name!r}: write name-v0 or group/name-v0, in letters, digits, - and "
            "_. A group takes at least two."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot make the folder {error.filename}: {error.strerror}.") from None


def _stacked(space: Space, items: list[Any]) -> Any:
    """An episode's observations or actions as Minari stores them, with an array for each leaf."""
    columns = (_stacked_leaf(leaf.space, list(map(leaf.of, items))) for leaf in leaves_of(space))
    return nest(space, columns)


def _stacked_leaf(space: Space, items: list[Any]) -> Any:
    if isinstance(space, spaces.Text):  # Gymnasium's tuple of them would pass for a Tuple's members
        return list(map(str, items))
    empty: Any = create_empty_array(space, len(items))
    return concatenate(space, items, empty)


def write(
    name: str, env: Any, episodes: Iterable[Episode], description: str, options: Mapping[str, Any]
) -> str:
    """Store episodes one by one as a new dataset, whole or not at all. Returns its folder.

    The `options` that make `env` are kept for those that Minari can store no spec of.
    """
    if (path := _path(name)).exists():
        raise InputError(f"The dataset {name} already exists, in {path}. Choose another id.")

    def buffers() -> Iterator[Any]:
        for episode in episodes:
            last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
            yield minari.data_collector.EpisodeBuffer(
                seed=episode.seed,
                observations=_stacked(env.observation_space, episode.observations),
                actions=_stacked(env.action_space, episode.actions),
                rewards=np.array(episode.rewards, float).ravel(),
                terminations=last & episode.terminated,
                truncations=last & (not episode.terminated),
                infos={KEY: np.array(episode.masks, np.int8)} if episode.masks else {},
            )

    # Minari passes over hidden folders, so a recording that is killed leaves no dataset.
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    for other in path.parent.glob(f".{path.name}.[0-9]*.tmp"):
        if psutil.pid_exists(int(other.suffixes[-2][1:])):
            raise InputError(
                f"The dataset {name} is being recorded, in {other}. Choose another id."
            )
        shutil.rmtree(other, ignore_errors=True)
    metadata = {"dataset_id": name, "algorithm_name": "yimpala", "description": description}
    metadata[_OPTIONS] = json_text({**options, "env_args": tagged(options["env_args"])})
    if spec := env.spec if _has_plain_spec(env) else None:
        metadata[_SPEC_ARGUMENTS] = json_text(tagged(spec.kwargs))
    namespace = minari.dataset.minari_dataset.parse_dataset_id(name)[0]
    try:
        with writing(path):
            draft.mkdir(parents=True)
            storage = _Storage.new(
                draft / "data",
                observation_space=env.observation_space,
                action_space=env.action_space,
                env_spec=spec,
                jpeg_encoding=False,  # which is lossy
            )
            storage.update_metadata(metadata | {"minari_version": minari.__version__})
            storage.update_episodes(buffers())
            if namespace and namespace not in minari.namespace.list_local_namespaces():
                minari.namespace.create_namespace(namespace)
            draft.rename(path)
    except NotImplementedError as error:
        raise InputError(f"Minari cannot store these spaces: {error}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return str(path)


def _has_plain_spec(env: Any) -> bool:
    """Whether the environment has a spec that can be written as JSON."""
    with contextlib.suppress(TypeError, ValueError):
        return env.spec is not None and bool(env.spec.to_json())
    return False


def _in_stored_order(space: Space, stored: Any) -> Space:
    """Undo Minari's sorting of a Dict's keys, since a flat mask is in the stored order."""
    members = stored.get("subspaces")
    if members and isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _in_stored_order(space[key], members[key])) for key in members])
    if members and isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_in_stored_order, space, members))
    return space


class Dataset:
    """A Minari dataset on this machine."""

    def __init__(self, name: str, trust: bool = False) -> None:
        self.name = name
        if not _path(name).exists():
            raise InputError(
                f"There is no dataset {name} in {minari.storage.get_dataset_path()}."
                f"{suggestion(name, minari.list_local_datasets())} "
                f"Fetch a public one with `minari download {name}`."
            )
        with self._reading():
            raw = _Storage.read_raw_metadata(_path(name) / "data")
            self.options = dict(untagged(json.loads(raw.get(_OPTIONS, "{}"))))
        if not (trust or raw.keys() >= {"observation_space", "action_space"}):
            raise InputError(
                f"The dataset {name} stores no spaces, so reading it would run what this names: "
                f"{raw.get('env_spec')!s:.300}. If you trust it, give --trust, or trust=True."
            )
        with self._reading():
            self._data = data = minari.load_dataset(name)
            self._metadata = data.storage.metadata
            evaluation = getattr(data, "_eval_env_spec", None)
            self.spec: EnvSpec | None = evaluation or data.env_spec
            if self.spec and _SPEC_ARGUMENTS in raw:
                self.spec.kwargs = dict(untagged(json.loads(raw[_SPEC_ARGUMENTS])))
            self.observation_space: Space = data.observation_space
            listed = json.loads(raw.get("action_space", "{}"))
            self.action_space = _in_stored_order(data.action_space, listed)
            self.total_steps, self.total_episodes = int(data.total_steps), int(data.total_episodes)
        observation_size(self.observation_space)
        action_layout(self.action_space)
        if not self.total_steps:
            raise InputError(f"The dataset {name} is empty.")

    @functools.cached_property
    def masked(self) -> bool:
        """Whether each step has an action mask, in the observation or in `info`, and obeys it."""
        if not can_mask(self.action_space):
            return False
        with self._reading():
            return all(self._masks(episode) is not None for episode in self._episodes())

    def _episodes(self) -> Iterator[Any]:
        return (episode for episode in self._data.iterate_episodes() if len(episode.rewards))

    def _masks(self, episode: Any) -> Any:
        """The mask of each observation, or None unless all are there and the actions obey them."""
        layout, count = action_layout(self.action_space), len(episode.rewards)
        form = MaskFormat(self.observation_space, self.action_space)
        given = episode.observations[KEY] if form.in_observation else None
        given = given if isinstance(given, np.ndarray) else (episode.infos or {}).get(KEY)
        if not isinstance(given, np.ndarray) or len(given) != count + 1:
            return None
        given = given.reshape(count + 1, -1)[:, -form.size :]  # of a stack, the newest
        commands = commands_of(self.action_space, episode.actions, count) - layout.low
        choices = commands[:, layout.order[: len(layout.groups)]]
        if given.shape[1] != form.size or ((choices < 0) | (choices >= layout.groups)).any():
            return None
        places = choices.astype(int) + layout.first_flags
        return given != 0 if np.take_along_axis(given[:-1], places, axis=1).all() else None

    def normalized_score(self, mean_return: float) -> float | None:
        """D4RL's score: 0 at the dataset's lower reference return, and 100 at its upper one."""
        low, high = (self._metadata.get(f"ref_{end}_score") for end in ("min", "max"))
        if low is None or high is None or low == high:
            return None
        return float(100 * (mean_return - low) / (high - low))

    def steps(self, sizes: Sizes, gamma: float, pieces: Sequence[Piece] = ()) -> Steps:
        """Read all episodes into columns of these sizes."""
        with self._reading():
            return Steps.join([self._steps(e, sizes, gamma, pieces) for e in self._episodes()])

    def _steps(self, episode: Any, sizes: Sizes, gamma: float, pieces: Sequence[Piece]) -> Steps:
        """Check one episode, and convert it to columns."""
        layout, count = action_layout(self.action_space), len(episode.rewards)
        leaves = leaves_of(self.observation_space)
        obs = np.hstack([_flat_leaf(leaf.space, leaf.of(episode.observations)) for leaf in leaves])
        obs = obs if pieces else obs.astype(sizes.obs_dtype)
        commands = commands_of(self.action_space, episode.actions, count)
        rewards = np.asarray(episode.rewards, np.float32).reshape(count)
        # Kernels do not check bounds, and a choice is an index.
        if len(obs) != count + 1:
            raise ValueError(f"episode {episode.id} has {len(obs)} observations for {count} steps")
        if not all(np.isfinite(array).all() for array in (obs, commands, rewards)):
            raise ValueError(f"episode {episode.id} holds NaN or infinity")
        outside = (commands < layout.low) | (commands > layout.high)
        if outside[:, layout.order[: len(layout.groups)]].any():
            raise ValueError(f"episode {episode.id} has an action outside {self.action_space}")
        obs, actions = packed(obs, pieces) if pieces else obs, layout.actions_of(commands)
        so_far = itertools.accumulate(rewards.tolist(), lambda total, new: new + gamma * total)
        cut = not episode.terminations[-1]
        steps = Steps.zeros(sizes, count, int(cut))
        if sizes.flags:
            masks = self._masks(episode)
            steps.masks[:], steps.final_masks[:] = masks[:-1], masks[-1, : sizes.final_flags]
        steps.obs[:], steps.final_obs[:], steps.actions[:] = obs[:-1], obs[-1], actions
        steps.rewards[:], steps.discounted[:] = rewards, list(so_far)
        steps.ends[-1] = CUT if cut else TERMINATED
        return steps

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        """Turn any failure to read the dataset into an `InputError`."""
        try:
            yield
        except Exception as error:  # Minari asserts, and its storages have errors of their own
            raise InputError(
                f"Cannot read the dataset {self.name}: {error or repr(error)}"
            ) from None


def _flat_leaf(space: Space, column: Any) -> Any:
    """Flatten one leaf of an episode's observations to a row for each."""
    if isinstance(space, spaces.Box):
        return np.reshape(column, (len(column), spaces.flatdim(space)))
    return np.array(list(map(flattener(space), column)))
