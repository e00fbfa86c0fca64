"""Hindsight replay with the "future" strategy (Andrychowicz et al. 2017, arXiv:1707.01495).

Each environment relabels its own episodes, so the learner needs no copy of it, and a reward may
depend on `info`. Goals follow Gymnasium-Robotics' convention.
"""

import copy
import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ....core.errors import InputError
from ....policy.spaces import action_layout, leaves_of
from ....policy.spaces.packing import spans_of
from ....replay.columns import CUT, TERMINATED, Sizes, Steps
from ...acting.lanes import Lanes
from ..reading.info import number
from ..task import ACHIEVED, DESIRED, Task

# Relabelled steps for each real one.
GOALS = 4
# A longer episode is relabelled in parts of so many steps.
LONGEST = 1000
_EARLIER = 64  # episodes whose last achieved goals are kept


def check_goals(task: Task) -> None:
    """Refuse a task whose goals cannot be exchanged."""
    name, space = task.factory.name, task.observation_space
    if not task.has_goals:
        raise InputError(
            f"--hindsight needs a Dict of observations with {ACHIEVED!r} and {DESIRED!r}, but "
            f"{name} has {space}."
        )
    assert isinstance(space, spaces.Dict)
    achieved, desired = (
        [spaces.flatdim(x.space) for x in leaves_of(space[key])] for key in (ACHIEVED, DESIRED)
    )
    unfit = {
        "a vector. Give it one environment": task.vector_size,
        "a frame stack": task.stack > 1,
        "goals of two different shapes": achieved != desired,
        f"{' and '.join(task.reward_wrappers)}, which compute_reward ignores": task.reward_wrappers,
        "an environment that has no compute_reward(achieved_goal, desired_goal, info)": (
            not task.computes_rewards
        ),
    }
    for what, holds in unfit.items():
        if holds:
            raise InputError(f"--hindsight does not work with {what}.")


class _Step(NamedTuple):
    obs: Any  # as rows
    next_obs: Any
    command: Any
    mask: Any
    achieved: Any  # after it, as the environment gave it
    info: Any
    extra_reward: float  # the part of its reward that no goal explains
    fatal: bool  # it terminated, and not because of its goal


class Relabeller:
    """Relabels one lane's episodes. It is shown each step before the lane's buffers move on."""

    def __init__(
        self, task: Task, env: Any, lanes: Lanes, lane: int, rng: np.random.Generator
    ) -> None:
        self._task, self._lanes, self._lane, self._rng = task, lanes, lane, rng.spawn(1)[0]
        self._reward = env.get_wrapper_attr("compute_reward")
        has_ends = env.has_wrapper_attr("compute_terminated")
        self._terminated = env.get_wrapper_attr("compute_terminated") if has_ends else None
        self._layout, self._batched = action_layout(task.action_space), set[str]()
        inputs, flags = lanes.obs.shape[1], lanes.masks.shape[1]
        self._sizes = Sizes(inputs, lanes.commands.shape[1], lanes.obs.dtype, flags, linked=True)
        space = task.observation_space
        leaves = list(zip(leaves_of(space), spans_of(space, task.pieces), strict=True))
        self._achieved, self._desired = (
            np.concatenate([np.arange(*span) for part, span in leaves if part.path[0] == key])
            for key in (ACHIEVED, DESIRED)
        )
        self._steps: list[_Step] = []
        self._relabelled: list[Steps] = []
        self._earlier = deque[_Step](maxlen=_EARLIER)
        self._goal: Any = None
        # Without `compute_terminated`: whether each real goal that was reached ended its episode.
        self._goals_end: bool | None = None

    def forget(self) -> None:
        """Drop the steps so far, because a new episode has begun."""
        self._steps, self._goal = [], None

    def step(
        self, row: Any, obs: Any, command: Any, terminated: bool, truncated: bool, info: Any
    ) -> None:
        """Keep a step, and relabel its episode if that ends. `row` is `obs`, flattened."""
        lanes, lane = self._lanes, self._lane
        if len(self._steps) == LONGEST:
            self._relabel(lanes.masks[lane])
        achieved, info = copy.deepcopy(obs[ACHIEVED]), copy.deepcopy(info)
        goal, extra_reward = self._goal_and_extra(achieved, obs[DESIRED], info)
        if not self._terminated and self._reaches(achieved, goal, info):
            self._goals_end = bool(terminated) and self._goals_end is not False
        fatal = bool(terminated) and not self._ends(achieved, goal, info)
        step = _Step(
            obs=lanes.obs[lane].copy(),
            next_obs=np.array(row),
            command=command.copy(),
            mask=lanes.masks[lane].copy(),
            achieved=achieved,
            info=info,
            extra_reward=extra_reward,
            fatal=fatal,
        )
        self._steps.append(step)
        if terminated or truncated:
            self._relabel(lanes.final_masks[lane] if truncated else 1, terminated and not fatal)
            self.forget()

    def take(self) -> list[Steps]:
        """The relabelled steps that were made since the last call."""
        made, self._relabelled = self._relabelled, []
        return made

    def _goal_and_extra(self, achieved: Any, shown: Any, info: Any) -> tuple[Any, float]:
        """The goal that a step's reward was computed for, and the rest of that reward."""
        paid, before, self._goal = self._lanes.rewards[self._lane], self._goal, copy.deepcopy(shown)
        # A task that moves on to another goal may already show the new one.
        for goal in (shown,) if before is None else (shown, before):
            computed = self._compute(self._reward, achieved, goal, info)
            if math.isclose(paid, computed, rel_tol=1e-5, abs_tol=1e-5):
                return goal, 0.0
        if self._task.has_wrappers:
            raise InputError(
                f"A step of {self._task.factory.name} paid {paid:g}, where compute_reward gives "
                f"{computed:g}. For --hindsight, a wrapper that changes rewards or goals needs a "
                "compute_reward of its own."
            )
        return goal, paid - computed

    def _relabel(self, last_mask: Any, ended_by_goal: bool = False) -> None:
        """Copy each kept step with goals achieved at it or later, as stretches of one step.

        The last steps have too few of those, and also get goals from earlier episodes. Otherwise
        nearly all their copies would succeed, and a goal that can be achieved would look achieved.
        """
        steps = self._steps
        own = np.repeat(np.arange(len(steps)), GOALS)
        stops = np.maximum(own + GOALS * bool(self._earlier), len(steps))
        if ended_by_goal:  # nobody knows what would have followed under another
            stops[-GOALS:] = len(steps)
        later = self._rng.integers(own, stops)
        sources = [
            steps[u] if u < len(steps) else self._earlier[self._rng.integers(len(self._earlier))]
            for u in later
        ]
        self._earlier.append(steps[-1])
        pairs = [(steps[t], source.achieved) for t, source in zip(own, sources, strict=True)]
        ended = np.array([s.fatal or self._ends(s.achieved, goal, s.info) for s, goal in pairs])
        obs, next_obs = np.array([s.obs for s in steps]), np.array([s.next_obs for s in steps])
        commands, masks = np.array([s.command for s in steps]), np.array([s.mask for s in steps])
        made = Steps.zeros(self._sizes, len(own), int((~ended).sum()), len(own))
        made.obs[:], following = obs[own], next_obs[own]
        new_goals = np.array([source.next_obs[self._achieved] for source in sources])
        made.obs[:, self._desired] = following[:, self._desired] = new_goals
        made.final_obs[:] = following[~ended]
        made.actions[:], made.masks[:] = self._layout.actions_of(commands)[own], masks[own]
        masks[:-1], masks[-1] = masks[1:].copy(), last_mask
        made.final_masks[:] = masks[own[~ended]]
        made.rewards[:] = [
            s.extra_reward + self._compute(self._reward, s.achieved, goal, s.info)
            for s, goal in pairs
        ]
        made.ends[:], made.places[:, 0] = np.where(ended, TERMINATED, CUT), -1
        made.check_finite()
        self._relabelled.append(made)
        self._steps = []

    def _ends(self, achieved: Any, goal: Any, info: Any) -> bool:
        if self._terminated:
            try:
                return bool(self._compute(self._terminated, achieved, goal, info))
            except NotImplementedError:  # as `GoalEnv`'s own does
                self._terminated = None
        return bool(self._goals_end) and self._reaches(achieved, goal, info)

    def _reaches(self, achieved: Any, goal: Any, info: Any) -> bool:
        """Whether a goal counts as reached: it pays as much as the achieved goal itself would."""
        own, other = (self._compute(self._reward, achieved, x, info) for x in (achieved, goal))
        return own == other

    def _compute(self, method: Any, achieved: Any, goal: Any, info: Any) -> float:
        """Call `compute_reward` or `compute_terminated`. Stable-Baselines3's take only batches."""
        if method.__name__ not in self._batched:
            try:
                if (found := number(method(achieved, goal, info))) is not None:
                    return found
            except (IndexError, TypeError, ValueError, AttributeError, KeyError):
                self._batched.add(method.__name__)
        batch = method(np.array([achieved]), np.array([goal]), np.array([info]))
        if (found := number(np.asarray(batch))) is None:
            raise InputError(
                f"{method.__name__} must give one number for a goal, not {batch!r:.80}."
            )
        return found
