"""Trains a policy that imitates a dataset, and stores it in a run folder."""

import contextlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import msgspec

from ..actors.envs.factory import INDEX, EnvSource
from ..actors.envs.task import Task
from ..core.errors import InputError
from ..core.files import record_bytes, write_whole
from ..kernels.threads import one_blas_thread
from ..learner.algorithm import algorithm_named, algorithm_of
from ..learner.learner import Learner, LearnerState
from ..learner.loop import Hook, LearnerTime, Stopwatch, learn
from ..learner.policy_learner import PolicyLearner
from ..policy.migrations import POLICY_FORMAT
from ..policy.network import Network
from ..policy.spaces import Spaces, check_alike, in_order_of, may_be_large
from ..policy.spaces.reading import check_order
from ..policy.stored import StoredPolicies, StoredPolicy
from ..replay.columns import Sizes, Steps, sizes_of
from ..replay.datasets import Dataset
from ..replay.sources import DatasetSource, TransitionReplay
from .diagnostics.machine import cores
from .display import Display
from .options.checking import checked, validate
from .options.config import MAKING, Config
from .options.files import to_toml
from .planning.defaults.layering import Defaults
from .planning.memory import check_dataset
from .planning.models import network_of
from .planning.plan import task_of, with_arguments
from .playing.evaluation import measure
from .playing.request import Playing
from .playing.scoring import ENDLESS
from .playing.setup import PlaySetup
from .progress.records import CloneSummary
from .storage.folder import RunFolder, write_json
from .storage.kinds import SUMMARY_FORMAT
from .storage.trust import check_stored
from .storage.writer import claim
from .supervision.compiling import announcing
from .supervision.signals import Signals

# The options that `pretrain` accepts, beside those that its algorithm lists.
_ACCEPTED = {
    *MAKING,
    *("action_mask", "info", "images", "hang_seconds", "seed", "note"),
    *("model", "hidden", "activation", "recurrent", "device", "precision"),
    *("epochs", "gamma", "lr", "lr_schedule", "lr_floor", "momentum", "max_grad_norm"),
    *("normalize_obs", "normalize_rewards"),
}
_MINIBATCH = 256
_GYMNASIUM_WRAPPERS = "gymnasium.wrappers."
# Unless epochs are given, a small dataset is passed over until it has had this many steps.
_LEAST_EPOCHS, _LEAST_GRADIENT_STEPS = 10, 5000


def pretrain(
    name: str,
    out: str | Path | None,
    env: EnvSource | None,
    episodes: int,
    options: Mapping[str, Any],
    progress: bool,
    trust: bool,
    algo: str = "cloning",
) -> CloneSummary:
    """Clone a dataset's behaviour, and score it if its environment can be made."""
    _refuse_unused_options(options, algo)
    display, data = Display(progress), Dataset(name, trust)
    given = {"eval_episodes": checked(Playing, episodes=episodes).episodes, "algo": algo, **options}
    config, task = _configure(data, env, given, display, trust)
    # Masks that the dataset lacks only guide the clone's score.
    network = network_of(
        config.model_copy(update={"action_mask": config.action_mask and data.masked}),
        data.observation_space,
        data.action_space,
        compiled=False,
    )
    wide = task.wide if task else may_be_large(data.observation_space)
    replay = algorithm_of(config).replay()
    sizes = sizes_of(network, data.action_space, wide, linked=isinstance(replay, TransitionReplay))
    check_dataset(config, network, sizes, data.total_steps, name)
    steps = data.steps(sizes, config.gamma, network.pieces)
    folder = RunFolder(claim(out, name))

    spaces = data.observation_space, data.action_space
    policy, loss, seconds = _learn(config, network, spaces, steps, sizes, display)
    write_whole(folder.policy_file, record_bytes(policy, POLICY_FORMAT))
    write_whole(folder.config_file, to_toml(config))
    asked = Playing(episodes=config.eval_episodes, seed=config.seed)
    found = measure(PlaySetup(config, task, policy), asked).score if task else None
    mean, cut = (found.mean_return, found.cut_episodes) if found else (None, 0)
    if cut:
        display.notice(f"Warning: {ENDLESS}")
    summary = CloneSummary(
        format=SUMMARY_FORMAT.version,
        run=str(folder.path),
        status="finished",
        dataset=name,
        dataset_episodes=data.total_episodes,
        dataset_steps=len(steps),
        dataset_return=float(steps.rewards.sum(dtype=float)) / data.total_episodes,
        epochs=config.epochs,
        train_seconds=seconds,
        loss=loss,
        mean_return=mean,
        cut_episodes=cut,
        normalized_score=None if mean is None or cut else data.normalized_score(mean),
        weights_sha256=policy.weights.sha256(),
    )
    write_json(folder.summary_file, summary)
    return summary


def _learn(
    config: Config, network: Network, spaces: Spaces, steps: Steps, sizes: Sizes, display: Display
) -> tuple[StoredPolicies, float | None, float]:
    """Train a new network on a dataset's steps. Returns the policy, its loss and the seconds."""
    replay, times = algorithm_of(config).replay(), LearnerTime()
    # Each epoch is an update.
    settings = config.model_copy(update={"epochs": 1, "lr_horizon": config.epochs * len(steps)})
    policy_learner = PolicyLearner(
        settings, network, spaces, seed=config.seed, threads=cores(), sizes=sizes
    )
    learner = Learner({"": policy_learner}, LearnerState((policy_learner.first_state(),)))
    by_epoch: list[dict[str, float | None]] = []
    with one_blas_thread(), contextlib.closing(learner):
        with announcing(display.remark, Signals()):
            learner.load_kernels()
        learner.observe(steps)
        source, stopwatch = DatasetSource(steps, sizes, replay, config.seed), Stopwatch(times)
        with display.bar("Cloning", config.epochs) as advance:
            hooks: list[Hook] = [
                lambda *_: by_epoch.append(learner.diagnostics()),
                lambda *_: learner.reset_diagnostics(),
                advance,
            ]
            learn(learner, source, hooks, stopwatch, lambda: len(by_epoch) < config.epochs)

    [weights] = learner.state.weights.policies
    policy = StoredPolicies((StoredPolicy.of(spaces, network, weights),))
    return policy, by_epoch[-1]["policy_loss"], sum(msgspec.structs.astuple(times))


def _refuse_unused_options(options: Mapping[str, Any], algo: str) -> None:
    """Raise for an option that is valid in `train` but would have no effect on cloning."""
    validate(options)  # which names those that are unknown
    accepted = {*_ACCEPTED, *algorithm_named(algo).options}
    if refused := [name for name in options if name not in accepted]:
        raise InputError(
            f"pretrain takes no {refused[0]}: it only clones the dataset's actions. Give that "
            "option to `train --init`, which goes on from the clone."
        )


def _configure(
    data: Dataset, env: EnvSource | None, given: dict[str, Any], display: Display, trust: bool
) -> tuple[Config, Task | None]:
    """The clone's config, and the task to score it on: None if that cannot be made or used."""
    if validate(given).recurrent:
        raise InputError("Cloning trains no recurrent policy.")
    given = {"action_mask": data.masked} | given
    making: dict[str, Any] = {}  # the options that make the environment
    try:
        recorded = _environment_options(data, given) if env is None or isinstance(env, str) else {}
        if recorded and not trust:  # an id that the user has replaced is not imported
            _check_names(data.name, recorded if env is None else recorded | {"env": None})
        making = recorded | ({"env": env} if isinstance(env, str) else {})
        arguments, source = making.get("env_args", {}), env or making.get("env")
        given["env_args"] = with_arguments(arguments, given.get("env_args", {}), source)
        # The task is only scored on, and that plays the Python version.
        task = task_of(validate(making | given | {"native": False}), env)
        _match_spaces(data, task)
    except InputError as error:
        if env is not None:
            raise
        task = None
        display.notice(f"The policy will not be scored, unless you give --env. {error}")

    minibatches = max(math.ceil(data.total_steps / _MINIBATCH), 10)
    epochs = max(_LEAST_EPOCHS, math.ceil(_LEAST_GRADIENT_STEPS / minibatches))
    given = {"minibatches": minibatches, "epochs": epochs} | making | given
    spaces = data.observation_space, data.action_space
    defaults = Defaults.of(validate(given), given, spaces, task.id if task else None)
    return defaults.layered().config, task


def _match_spaces(data: Dataset, task: Task) -> None:
    """Check that a dataset fits the task, and put the keys of its spaces in the task's order."""
    if task.game:
        raise InputError(f"pretrain does not work with several agents, as in {task.factory.name}.")
    # Minari sorts a Dict's keys. The clone must read them in the environment's order.
    data.observation_space = in_order_of(task.observation_space, data.observation_space)
    found, known = ((t.observation_space, t.action_space) for t in (task, data))
    check_alike(task.factory.name, found, "the dataset", known)
    if data.masked:
        check_order(task.factory.name, task.action_space, "the dataset", data.action_space)
    data.action_space = in_order_of(task.action_space, data.action_space)


def _check_names(dataset: str, options: Mapping[str, Any]) -> None:
    """Refuse a dataset whose environment would import a module: it is trusted less than a run."""
    named = [options["env"] or "", *(text.partition("(")[0] for text in options["wrappers"])]
    if foreign := [
        name for name in named if ":" in name and not name.startswith(_GYMNASIUM_WRAPPERS)
    ]:
        raise InputError(
            f"The dataset {dataset} would import a module for {foreign[0]}. If you trust it, give "
            "--trust, or name the environment with --env and all its wrappers with --wrapper."
        )
    check_stored(f"The dataset {dataset}", options)


def _environment_options(data: Dataset, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that make the environment in which a dataset was recorded."""
    if (spec := data.spec) is None:
        stored = validate({name: data.options[name] for name in MAKING if name in data.options})
        return {name: getattr(stored, name) for name in MAKING} if stored.env else {}
    # JSON may have turned tuples into lists, so keep only arguments that are not as registered.
    registered = getattr(gymnasium.registry.get(spec.id), "kwargs", {})
    arguments = {
        name: value
        for name, value in spec.kwargs.items()
        if name not in ("render_mode", INDEX)
        and (name not in registered or value != _as_json(registered[name]))
    }
    arguments["max_episode_steps"] = spec.max_episode_steps
    wrappers = []
    for wrapper in () if "wrappers" in given else spec.additional_wrappers:
        if wrapper.kwargs is None:
            raise InputError(
                f"It was recorded with the wrapper {wrapper.entry_point}, but not with its "
                "arguments. List all the wrappers with --wrapper."
            )
        # JSON has turned tuples into lists, which some wrappers refuse.
        values = {k: tuple(v) if isinstance(v, list) else v for k, v in wrapper.kwargs.items()}
        listed = ", ".join(f"{key}={value!r}" for key, value in values.items())
        wrappers.append(f"{wrapper.entry_point}({listed})")
    env_args = {key: value for key, value in arguments.items() if value is not None}
    return {"env": spec.id, "env_args": env_args, "wrappers": wrappers}


def _as_json(value: Any) -> Any:
    """A value as it comes back after being stored as JSON."""
    return json.loads(json.dumps(value, default=repr, skipkeys=True))
