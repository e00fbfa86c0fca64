"""Measures an environment's pace once for an experiment, so that its runs get the same sizes."""

import contextlib
import dataclasses

from ...actors.envs.pace import Pace
from ...actors.envs.task import Task
from ...core.errors import RunError
from ...trainer.options.config import Config
from ...trainer.planning.copies import most_copies
from ...trainer.planning.plan import Plan
from ...trainer.running.sizing import pilot


@dataclasses.dataclass
class Paces:
    """The measured paces. Nothing is stepped until the checked command sets `may_step`."""

    # By the task and the most copies that it may have. None: its steps failed.
    known: dict[str, Pace | None] = dataclasses.field(default_factory=dict)
    may_step: bool = False
    is_incomplete: bool = False  # a plan was made before its pace could be measured

    def find(self, config: Config, task: Task) -> Pace | None:
        """The pace of this task, if it has been measured."""
        return self.known.get(_key(config, task, adds=not config.envs_per_actor))

    def measure(self, plan: Plan) -> bool:
        """Measure the pace that a plan lacks. Returns whether there is a new one."""
        if not plan.sizer or (key := _key(plan.config, plan.task, bool(plan.adding))) in self.known:
            return False
        if not self.may_step:
            self.is_incomplete = True
            return False
        self.known[key] = None
        with contextlib.suppress(RunError):  # each run then sizes itself, and reports the failure
            self.known[key] = pilot(plan)
        return bool(self.known[key])


def _key(config: Config, task: Task, adds: bool) -> str:
    return f"{task.fingerprint}, {most_copies(config, task)[0] if adds else 1}"
