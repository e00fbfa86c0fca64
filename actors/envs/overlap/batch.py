"""An actor's batch of environments that wait. It acts for whichever are ready."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....core.errors import InputError, RunError
from ....core.heartbeat import CLOSING, STOP, TICKS, Heartbeat
from ....kernels.randomness import new_stream
from ....replay.columns import GOES_ON, Sizes, Steps
from ...agents import Agent
from ...lanes import ENVIRONMENT_NS, EPISODES, INFERENCE_NS, ROWS, Lanes
from ..base import Envs
from ..task import Task
from .worker import CALL, READY, RESTART, RESULTS, STEP, Failure, Job, row_type
from .workers import Reply, Workers

# An environment that lasts this long without ending an episode has made progress too.
_USEFUL_STEPS = 1000
_KEPT_NOTICES = 32


class Overlap(NamedTuple):
    """How an actor runs such environments."""

    even: bool  # all take as many steps, so that timing decides nothing
    carries: bool  # a step that is under way at a trajectory's end goes into the next
    hang_seconds: float
    max_restarts: int


class CallError(Exception):
    """An environment's method has raised this, in words."""


class OverlappedEnvs(Envs):
    """An environment that fails is replaced alone, once the batch has shown that it works."""

    def __init__(
        self,
        task: Task,
        sizes: Sizes,
        rules: Overlap,
        lanes: Lanes,
        rng: np.random.Generator,
        heartbeat: Heartbeat,
    ) -> None:
        self._task, self._sizes, self._rules, self._lanes = task, sizes, rules, lanes
        self._rng, self._heartbeat, self._all = rng, heartbeat, range(len(lanes.live))
        self._streams = np.concatenate([new_stream(rng) for _ in self._all])
        self._row_type, self._workers = row_type(sizes, task.figures), Workers(rules.hang_seconds)
        self._rows: dict[int, bytes] = {}  # replies that are not in `lanes` yet
        self._flying: dict[int, int] = {}  # lanes with an unrecorded step, and its version
        self._landed: list[int] = []  # those of them that have its result
        self._failed: list[int] = []  # to be replaced, once their last step is recorded
        self._calls: list[tuple[Any, ...]] = []
        self._failures = [0] * len(self._all)  # of each lane, in a row
        self._notices: dict[str, None] = {}
        self._relabelled: list[list[Steps]] = [[] for _ in self._all]
        self._proven, self.restarts = False, 0
        self.late: list[int] = []
        try:
            for lane in self._all:
                self._start(lane)
            self._wait_for(self._all)
        except BaseException:
            self.close()
            raise

    def unroll(self, agent: Agent) -> None:
        rollout, began = agent.rollout, time.perf_counter_ns()
        open_lanes, self.late = set(self._all), []
        while not self._heartbeat[STOP]:
            self._record(agent, open_lanes)
            for lane in [lane for lane in self._failed if lane not in self._flying]:
                self._failed.remove(lane)
                agent.buffer.cut(lane)
                self._start(lane)
            wanted = self._wanted(agent, open_lanes)
            if not wanted and (self._rules.carries or not self._flying):
                break
            idle = (x for x in open_lanes if x not in self._flying and self._workers.is_idle(x))
            self._act(agent, list(idle)[:wanted])
            self._receive()
        agent.buffer.carry(list(self._flying))
        if self._rules.even:
            episodes = rollout.episodes[: rollout.counts[EPISODES]]
            episodes[:] = episodes[np.lexsort(episodes.T)]  # their order would depend on timing
        spent = time.perf_counter_ns() - began
        rollout.counts[ENVIRONMENT_NS], self._proven = spent - rollout.counts[INFERENCE_NS], True

    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Those that are busy get it before their next step."""
        idle = [lane for lane in self._all if self._workers.is_idle(lane)]
        self._calls.append((method, args, kwargs))
        for lane in self._all:
            self._workers.send(lane, CALL, method, args, kwargs)
        self._wait_for(idle or self._all[:1], calling=True)

    def restart(self) -> None:
        for lane in self._all:
            self._workers.send(lane, RESTART)

    def relabelled(self) -> Sequence[Steps]:
        found, self._relabelled = self._relabelled, [[] for _ in self._all]
        return [steps for of_lane in found for steps in of_lane]

    def notices(self) -> list[str]:
        return list(self._notices)[-_KEPT_NOTICES:]

    def close(self) -> None:
        self._heartbeat[CLOSING] = 1
        for _ in self._workers.close():
            self._heartbeat[TICKS] += 1
        self._heartbeat[CLOSING] = 0

    def _wanted(self, agent: Agent, open_lanes: set[int]) -> int:
        """How many more steps may start for this trajectory."""
        rollout, rules = agent.rollout, self._rules
        if rules.even:
            return len(open_lanes)
        missing = int(rollout.target - rollout.counts[ROWS])
        if not rules.carries:
            return missing - len(self._flying)
        return len(open_lanes) if missing and len(open_lanes) == len(self._all) else 0

    def _act(self, agent: Agent, ready: list[int]) -> None:
        began, lanes, stream = time.perf_counter_ns(), self._lanes, agent.sampler.stream
        self._take_rows([lane for lane in ready if lane in self._rows])
        # Alone and with its own random stream, a lane's action does not depend on the others.
        for group in [[lane] for lane in ready] if self._rules.even else filter(None, [ready]):
            lanes.live[: len(group)], stream[0] = group, self._streams[group[0]]
            agent.act(len(group))
            self._streams[group[0]] = stream[0]
            acted = time.perf_counter_ns()
            for lane, command in zip(group, lanes.commands, strict=False):
                self._workers.send(lane, STEP, command.tobytes())
                self._flying[lane] = agent.version
            agent.rollout.counts[INFERENCE_NS] += acted - began
            began = time.perf_counter_ns()

    def _record(self, agent: Agent, open_lanes: set[int]) -> None:
        rollout, lanes = agent.rollout, self._lanes
        room = rollout.target - rollout.counts[ROWS] if rollout.target else len(self._landed)
        done, self._landed = self._landed[:room], self._landed[room:]
        if not done:
            return
        self._take_rows(done)
        lanes.live[: len(done)], rollout.rows[: len(done)] = done, agent.buffer.next_rows(done)
        agent.record(len(done))
        for lane in done:
            if (version := self._flying.pop(lane)) != agent.version:
                self.late.append(version)
            ended = lanes.ends[lane] != GOES_ON
            if self._failures[lane] and (ended or agent.buffer.played(lane) >= _USEFUL_STEPS):
                self._failures[lane] = 0
            if rollout.lengths[lane] == rollout.room or (ended and not rollout.target):
                open_lanes.remove(lane)

    def _take_rows(self, chosen: list[int]) -> None:
        if chosen:
            rows = np.frombuffer(b"".join(map(self._rows.pop, chosen)), self._row_type)
            places = np.array(chosen)
            for name in RESULTS:
                getattr(self._lanes, name)[places] = rows[name]

    def _wait_for(self, chosen: Sequence[int], calling: bool = False) -> None:
        def busy(lane: int) -> bool:
            return not (self._workers.is_idle(lane) or lane in self._failed)

        while any(map(busy, chosen)) and not self._heartbeat[STOP]:
            self._receive(calling)

    def _receive(self, calling: bool = False) -> None:
        self._heartbeat[TICKS] += 1  # each worker is watched on its own
        for lane, reply in self._workers.receive():
            if isinstance(reply, Reply):
                self._rows[lane] = reply.row  # which still holds the last step's result
                if reply.kind != READY:
                    self._landed.append(lane)
                self._relabelled[lane] += reply.relabelled
                if reply.notices:
                    self._notices |= dict.fromkeys(reply.notices)
            elif calling and reply.of_call:
                raise CallError(reply.of_call)
            else:
                self._note_failure(lane, reply)

    def _start(self, lane: int) -> None:
        task, failures = self._task, self._failures[lane]
        seed, first = int(self._rng.integers(2**63)), not (lane or self._proven)
        own = task.numbered_from(task.first_index + lane)
        self._workers.start(
            lane, Job(own, self._sizes, seed, first, self._calls, pause=max(failures - 1, 0))
        )

    def _note_failure(self, lane: int, failure: Failure) -> None:
        name = f"Environment {self._task.first_index + lane}"
        if failure.bad_input:
            raise InputError(failure.text)
        self._failures[lane] += 1
        if not self._proven or self._failures[lane] > self._rules.max_restarts:
            raise RunError(f"{name} failed:\n{failure.text}")
        shown = failure.text.splitlines()[-1] if self.restarts else f"\n{failure.text}"
        self._notices[f"{name} failed and is being replaced: {shown}"] = None
        self.restarts += 1
        self._failed.append(lane)
        if lane not in self._landed:
            self._flying.pop(lane, None)
