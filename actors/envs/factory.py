"""How to make the user's environment, in a form that another process can follow."""

import ast
import contextlib
import copy
import dataclasses
import importlib
import inspect
import itertools
import multiprocessing
import pickle
import pkgutil
import re
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.envs.registration import (
    EnvSpec,
    find_highest_version,
    load_env_creator,
    parse_env_id,
)
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from ...core.errors import InputError, suggestion
from ...core.files import restoring_cwd
from ...core.imports import how_to_install, module_spec, need, search_current_folder
from .faults import say_mujoco_warnings_once

EnvSource = str | Callable[..., Any]
# The parameter through which an environment learns its place in the run.
INDEX = "env_index"
TIME_LIMIT = "max_episode_steps"
# Those that `gymnasium.make` adds, which pass on every step as it is.
PLAIN_WRAPPERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)

_WRAPPERS: Any = (gymnasium.Wrapper, gymnasium.vector.VectorWrapper)
_STOCK = ("gymnasium.", "ale_py.", "minatar.", "yimpala.")
_STOCK_WRAPPERS = (
    "pettingzoo.utils.wrappers",
    "pettingzoo.utils.conversions",
    "supersuit.generic_wrappers",
    "supersuit.multiagent_wrappers",
    "supersuit.utils.wrapper_chooser",
)
_GAME_FAMILIES = ("atari", "butterfly", "classic", "sisl")  # in PettingZoo's registry
_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco", "ale_py": "atari"}


def _atari_preprocessing(env: Any) -> Any:
    """Wrap a game in Gymnasium's `AtariPreprocessing`."""
    game = env.unwrapped
    if len(env.observation_space.shape) < 2:
        raise ValueError("it shows no screen. Give --preprocess none, or leave out obs_type")
    # Backgammon and VideoCheckers have no NOOP action to start an episode with.
    starts: Any = {} if game.get_action_meanings()[0] == "NOOP" else {"noop_max": 0}
    # The wrapper reads the emulator's screen itself. The game's own four pictures of each step,
    # which nothing looks at, would take a fifth of the time.
    if is_stock(game) and all(type(layer) in PLAIN_WRAPPERS for layer in layers(env)):
        game._get_obs = itertools.cycle([game._get_obs() for _ in range(3)]).__next__
    return gymnasium.wrappers.AtariPreprocessing(env, **starts)


class StepLimit(TimeLimit[Any, Any]):
    """A time limit outside a frame skip. A plain one would move inside it in a dataset's spec."""

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        inner = self.env.spec
        own = TimeLimit.wrapper_spec(max_episode_steps=self._max_episode_steps)
        return inner and dataclasses.replace(
            inner, additional_wrappers=(*inner.additional_wrappers, own)
        )


def preprocessed(kind: str, given: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The arguments and innermost wrappers that the option `preprocess` gives an environment."""
    if kind != "atari":
        return dict(given), ["GrayscaleObservation"] if kind == "grey" else []
    arguments = {"frameskip": 1, **given}  # the wrapper skips the frames
    wrappers = [f"{__name__}:_atari_preprocessing"]
    if type(limit := arguments.get(TIME_LIMIT)) is int and limit > 0:
        arguments[TIME_LIMIT] = -1  # Gymnasium's way to say none. There it would count frames.
        wrappers.append(f"{__name__}:StepLimit({limit})")
    return arguments, wrappers


def layers(env: Any) -> list[Any]:
    """An environment's wrappers, outermost first."""
    return [env, *layers(env.env)] if isinstance(env, _WRAPPERS) else []


def name_of_function(maker: Any) -> str:
    """The name under which a run records the function that makes its environment."""
    return str(getattr(maker, "__name__", type(maker).__name__)).strip("<>")


def is_stock(part: Any) -> bool:
    """Whether an environment or a wrapper is one of Gymnasium's own, or a game of our extras."""
    return type(part).__module__.startswith(_STOCK)


def is_vector(env: Any) -> bool:
    """Whether this is a batch of environments. Not every library's is a `VectorEnv`."""
    return isinstance(env, VectorEnv) or hasattr(env, "single_action_space")


def is_game(thing: Any) -> bool:
    """Whether this is a PettingZoo environment, or the class of one."""
    zoo, kind = sys.modules.get("pettingzoo"), thing if isinstance(thing, type) else type(thing)
    return zoo is not None and issubclass(kind, zoo.AECEnv | zoo.ParallelEnv)


def is_stock_wrapper(wrapper: Any) -> bool:
    """Whether a wrapper is one of PettingZoo's or SuperSuit's, for a single game."""
    return str(getattr(wrapper, "__module__", "")).startswith(_STOCK_WRAPPERS)


@dataclasses.dataclass(frozen=True)
class EnvFactory:
    """An environment, its arguments, and the wrappers that go round it."""

    name: str
    source: EnvSpec | Callable[..., Any]
    arguments: Mapping[str, Any]
    wrappers: Sequence[tuple[Callable[..., Any], Sequence[Any], Mapping[str, Any]]]
    # The specs that the user's program has registered, pickled. Its code may `gymnasium.make` any.
    registered: Mapping[str, bytes] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls, env: EnvSource, arguments: Mapping[str, Any], wrappers: Sequence[str], stack: int
    ) -> "EnvFactory":
        """Look up an id and the wrappers' names in this process, where the user's script ran."""
        parsed = map(parse_wrapper, wrappers)
        layers = [(find_wrapper(name), args, kwargs) for name, args, kwargs in parsed]
        if stack > 1:
            layers.append((gymnasium.wrappers.FrameStackObservation, [stack], {}))
        if isinstance(env, str):
            name, source = env, find_source(env)
        elif maker := _maker_in(env):
            name, source = env.__name__, maker
        elif callable(env):
            name, source = name_of_function(env), env
        else:
            raise InputError(
                f"Expected an environment id or a function that makes one, but got {env!r}. "
                "Each actor makes its own, so pass `lambda: gymnasium.make(...)` or the class."
            )
        registered = {} if _is_stock_spec(source) else _registered_specs()
        return cls(name, source, arguments, layers, registered)

    @property
    def takes_seed(self) -> bool:
        """Whether the function asks for a `seed`. EnvPool can be seeded in no other way."""
        if not inspect.isfunction(self.source) or "seed" in self.arguments:
            return False
        return "seed" in inspect.signature(self.source).parameters

    @property
    def takes_index(self) -> bool:
        """Whether the class or the function asks for an `env_index`, and is not given one."""
        # The arguments of a spec, or of a partial.
        preset = (getattr(self.source, name, {}) for name in ("kwargs", "keywords"))
        if any(INDEX in given for given in (self.arguments, *preset)):
            return False
        with contextlib.suppress(TypeError, ValueError):  # it is written in C
            return INDEX in inspect.signature(maker_of(self.source)).parameters
        return False

    def make(
        self, seed: int = 0, index: int = 0, inspect_bare: Callable[[Any], object] = lambda _: None
    ) -> Any:
        """A new `Env` or `VectorEnv`. `inspect_bare` is shown it before the wrappers go on."""
        arguments = copy.deepcopy(dict(self.arguments))
        arguments |= {INDEX: index} if self.takes_index else {}
        maker_of(self.source)  # imports the simulator
        _register_missing(self.registered)
        say_mujoco_warnings_once()
        if multiprocessing.parent_process():  # what is kept is copied, so no child need repeat this
            warnings.filterwarnings("ignore", ".* returned by .* share an object")
        if isinstance(self.source, EnvSpec):
            env = gymnasium.make(self.source, **arguments)
        else:
            env = self.source(**arguments, **({"seed": seed} if self.takes_seed else {}))
        inspect_bare(env)
        for wrapper, args, kwargs in self.wrappers:
            for_one = inspect.isclass(wrapper) and issubclass(wrapper, gymnasium.Env)
            if for_one and is_game(env):
                raise TypeError(
                    f"{wrapper.__name__} is for one agent. A game takes PettingZoo's wrappers and "
                    'SuperSuit\'s, such as --wrapper "supersuit:frame_stack_v2(4)"'
                )
            if for_one and is_vector(env):
                raise TypeError(f"{wrapper.__name__} is for one environment, but this is a vector")
            env = _wrapped(env, wrapper, args, kwargs)
        say_mujoco_warnings_once()  # a function may have imported it only now
        return env

    def remedy(self) -> str | None:
        """How to install what this environment needs, if one of our extras provides it."""
        entry = str(getattr(self.source, "entry_point", ""))
        for package, extra in _EXTRAS.items():
            if entry.startswith(package):
                return how_to_install(extra)
        return None


def _wrapped(env: Any, wrapper: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Apply a wrapper. Text cannot spell an array, so a list becomes one where so annotated."""
    with contextlib.suppress(TypeError, ValueError):  # calling it will say what does not fit
        call = (signature := inspect.signature(wrapper)).bind(env, *args, **kwargs)
        for name, value in call.arguments.items():
            annotation = str(signature.parameters[name].annotation).lower()
            if isinstance(value, list) and "ndarray" in annotation:
                call.arguments[name] = np.array(value)
        args, kwargs = call.args[1:], call.kwargs
    try:
        return wrapper(env, *args, **kwargs)
    except Exception as error:
        error.add_note(f"That is in the wrapper {getattr(wrapper, '__name__', wrapper)}.")
        if any(isinstance(value, list) for value in (*args, *kwargs.values())):
            error.add_note("If it needs an array in place of a list, apply it in a function.")
        raise


def maker_of(source: EnvSpec | Callable[..., Any]) -> Any:
    """The class or the function behind an id, imported if need be."""
    entry: Any = source.entry_point if isinstance(source, EnvSpec) else source
    with restoring_cwd():
        return load_env_creator(entry) if isinstance(entry, str) else entry


def same_id(stored: str | None, given: str) -> bool:
    """Whether a run's id and another name one environment, however they are spelled."""
    if stored is None or not isinstance(wanted := find_source(given), EnvSpec):
        return stored is not None and stored.replace(".py:", ":") == given.replace(".py:", ":")
    with contextlib.suppress(InputError):  # only the run's own module would register it
        return _find_spec(stored.rpartition(":")[2]).id == wanted.id
    return False


def find_source(name: str) -> EnvSpec | Callable[..., Any]:
    """The spec that an id or module:Id-v0 names, or the class or function of module:Name."""
    search_current_folder()
    module, _, env_id = name.rpartition(":")
    if not module:
        return _registered_game(env_id) or _find_spec(env_id)
    try:
        with restoring_cwd():
            found = getattr(importlib.import_module(module.removesuffix(".py")), env_id, None)
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and module.startswith(str(error.name))
        hint = ". Install it, or run this in the folder that holds it." if absent else ""
        if module_spec(spelled := module.replace("-", "_")) and spelled != module:
            hint = f". Did you mean {spelled}:{env_id}?"
        if getattr(error, "name", None) == "pettingzoo":
            hint = f". {how_to_install('pettingzoo')}"
        raise InputError(f"Cannot import {module!r} for {name}: {error!r}{hint}") from error
    if not callable(found := _maker_in(found) or found):
        return _find_spec(env_id, importlib.import_module(module.removesuffix(".py")))
    # An id of the same name brings its time limit, unless it is somebody else's.
    with contextlib.suppress(InputError, ImportError, gymnasium.error.Error):
        spec = _find_spec(env_id)
        if not _is_stock_spec(spec) or maker_of(spec) is found:
            return spec
    return found  # type: ignore[no-any-return]


def _maker_in(module: Any) -> Any:
    """The function that makes the game of a PettingZoo module, in parallel form if it can."""
    if not inspect.ismodule(module):
        return None
    return getattr(module, "parallel_env", None) or getattr(module, "env", None)


def _registered_game(env_id: str) -> Callable[..., Any] | None:
    """The function that makes a game in PettingZoo's registry, in parallel form if it can."""
    family = env_id.partition("/")[0]
    known = family in _GAME_FAMILIES or ("pettingzoo" in sys.modules and "/" in env_id)
    if not known or env_id in gymnasium.registry:
        return None
    zoo = need("pettingzoo", env_id)
    for kind in ("parallel", "aec"):
        with contextlib.suppress(Exception):  # it has several errors for an unknown id
            return zoo.spec(kind, env_id).make  # type: ignore[no-any-return]
    if family in _GAME_FAMILIES:
        raise InputError(f"Unknown game {env_id!r}.{suggestion(env_id, zoo.aec_registry)}")
    return None


def _find_spec(env_id: str, module: Any = None) -> EnvSpec:
    try:
        namespace, base, version = parse_env_id(env_id)
        _register(namespace)
        if version is None and (latest := find_highest_version(namespace, base)) is not None:
            env_id = f"{env_id}-v{latest}"
        return _portable(gymnasium.spec(env_id))
    except gymnasium.error.Error:
        names = [name for name in (dir(module) if module else ()) if name != env_id]
        hint = suggestion(env_id, [*gymnasium.registry, *names])
        if re.search(r"_v\d+$", env_id):
            hint += " Name a PettingZoo game as in classic/tictactoe-v3 or mpe2:simple_spread_v4."
        if not module:
            hint += f" If a package registers it, write package:{env_id}."
        hint += " For one of your own, write module:Class."
        raise InputError(f"Unknown environment {env_id!r}.{hint}") from None


def _portable(spec: EnvSpec) -> EnvSpec:
    """A copy of a spec that a child process can use, although its __main__ is another."""
    spec = copy.copy(spec)
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        spec.entry_point = pkgutil.resolve_name(spec.entry_point)
    return spec


def _is_stock_spec(source: Any) -> bool:
    entry = source.entry_point if isinstance(source, EnvSpec) else None
    return str(getattr(entry, "__module__", entry)).startswith("gymnasium.")


def _registered_specs() -> dict[str, bytes]:
    found = {}
    for env_id, spec in list(gymnasium.registry.items()):
        with contextlib.suppress(Exception):  # then only its own use can fail
            found[env_id] = cloudpickle.dumps(_portable(spec))
    return found


def _register_missing(specs: Mapping[str, bytes]) -> None:
    """Register the user's specs in this process, so that `gymnasium.make` finds them."""
    if missing := specs.keys() - gymnasium.registry.keys():
        warnings.filterwarnings("ignore", ".*Overriding environment")  # once its module is imported
    for env_id in missing:
        with contextlib.suppress(Exception):
            gymnasium.registry.setdefault(env_id, pickle.loads(specs[env_id]))


def _register(namespace: str | None) -> None:
    """Import the extra that registers Atari's or MinAtar's ids, so they need no module name."""
    if any(spec.namespace == namespace for spec in gymnasium.registry.values()):
        return
    if namespace == "ALE":
        need("ale_py", "Atari")
    elif namespace == "MinAtar":
        need("minatar.gym", "MinAtar").register_envs()


def parse_wrapper(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    """Read `Name`, `module:Name` or either with literal arguments, as in `Name(a=1)`."""
    name, bracket, rest = (part.strip() for part in text.partition("("))
    try:
        call: Any = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
        args = [ast.literal_eval(value) for value in call.args]
        kwargs = {item.arg: ast.literal_eval(item.value) for item in call.keywords}
    except (SyntaxError, ValueError, AttributeError, TypeError, RecursionError):
        raise InputError(
            f"Cannot read the wrapper {text!r}. Write Name or Name(a=1), with plain values."
        ) from None
    return name, args, kwargs


def find_wrapper(name: str) -> Any:
    """The wrapper's class or function that a name refers to, imported if need be."""
    search_current_folder()
    try:
        with restoring_cwd():
            own = "." in name or ":" in name
            return pkgutil.resolve_name(name if own else f"gymnasium.wrappers:{name}")
    except Exception as error:
        hint = suggestion(name, gymnasium.wrappers.__all__)
        if re.fullmatch(r"\w+_v\d+", name):
            hint = f" For SuperSuit's, write supersuit:{name}."
        raise InputError(f"Unknown wrapper {name!r}: {error}.{hint}") from error
