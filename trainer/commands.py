"""Train and resume, as the command line and the Python functions both do them."""

import contextlib
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..actors.envs.factory import EnvSource
from ..core.errors import InputError
from ..policy.weights import same_networks
from . import engines
from .display import Display
from .planning.changing import changed_config, changed_plan
from .planning.plan import Plan, config_for_env, unused_arguments
from .progress.records import Summary
from .running import resuming
from .running.run import Callbacks, Run
from .storage.writer import RunWriter, claim
from .supervision.compiling import announcing
from .supervision.signals import Signals

_NO_CALLBACKS = Callbacks()


def train(
    make_plan: Callable[[], Plan],
    out: str | Path | None,
    progress: bool,
    signals: Signals,
    callbacks: Callbacks = _NO_CALLBACKS,
) -> Summary:
    """Start a run in a new folder, and return its summary.

    `make_plan` is called here, so that its time and any compiling count as the run's start-up.
    """
    launched, display = time.perf_counter(), Display(progress, signals.pipe_closed)
    with announcing(display.remark, signals):
        plan = make_plan()
    with contextlib.ExitStack() as stack:
        # First, because a missing cluster must leave no folder, and Ray takes over SIGTERM.
        engine = stack.enter_context(engines.connect(plan.config))
        folder = RunWriter(claim(out, plan.task.factory.name))
        stack.enter_context(signals.caught())
        stack.enter_context(folder.locked())
        if folder.is_run:  # another process came between the claim and the lock
            raise InputError(f"{folder.path} already holds a run. Choose another --out.")
        try:
            return Run(plan, engine, folder, display, signals, callbacks).execute(None, launched)
        except InputError:
            if not (folder.metrics_file.exists() and folder.last_row()):
                folder.clear()  # so that the corrected command can use the same folder
            raise


def resume(
    run: str | Path,
    env: EnvSource | None,
    changes: Mapping[str, Any],
    progress: bool,
    signals: Signals,
    callbacks: Callbacks = _NO_CALLBACKS,
    plan: Plan | None = None,
    trust: bool = False,
    keep_buffer: bool = False,
) -> Summary:
    """Go on from a run's last checkpoint, with `changes` to its options.

    Nothing in the run's folder changes until an update has been made. An experiment passes its
    `plan` again, because the stored config lacks a target that is only measured.
    """
    launched, display = time.perf_counter(), Display(progress, signals.pipe_closed)
    folder = RunWriter(run, trust)
    folder.take_waiting_config(display.notice)
    if not plan:
        # A resume cannot replace these two, so they are checked even if the user repeats them.
        given = {name: x for name, x in changes.items() if name not in ("wrappers", "model")}
        given |= {"address": None} if "engine" in changes else {}
        given |= {} if env is None else {"env": env}
        before = folder.config(given, unused_arguments(folder.settings()["env"], env))
        config = changed_config(config_for_env(before, env), env, changes, folder.path)
    with folder.locked():
        checkpoint = folder.checkpoint_to_resume(display.notice)
        with announcing(display.remark, signals):
            plan = plan or changed_plan(before, config, env, changes, checkpoint)
        plan.task.check_fits(saved := checkpoint.policy)
        if not same_networks(saved.networks, plan.networks) or not plan.has_teams_of(saved):
            raise InputError(f"{folder.config_file} no longer describes the saved network.")
        with engines.connect(plan.config) as engine, signals.caught():
            resumed = resuming.prepare_resume(
                folder, checkpoint, plan, changes, keep_buffer, display.notice
            )
            return Run(plan, engine, folder, display, signals, callbacks).execute(resumed, launched)
