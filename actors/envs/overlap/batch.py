"""An actor's batch of environments that wait. The agent acts for whichever are ready."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from ....core.arrays import ceil_div
from ....core.errors import InputError, RunError
from ....core.processes.heartbeat import CLOSING, STOP, TICKS, Heartbeat
from ....kernels.randomness import new_stream
from ....replay.columns import GOES_ON, Steps
from ...acting.agents import Agent
from ...acting.lanes import ENVIRONMENT_NS, EPISODES, INFERENCE_NS, ROWS
from ..base import CallError, Envs, Handover
from ..pace import Growth, Lap, Overlap, Pace
from ..task import Task
from .growth import Grower
from .worker import CALL, READY, RESTART, RESULTS, STEP, Failure, WorkerSpec, row_type
from .workers import Reply, Workers

# An environment that lasts this long without ending an episode has made progress too.
_USEFUL_STEPS = 1000
_KEPT_NOTICES = 32


class OverlappedEnvs(Envs):
    """A batch whose environments each run in a worker process.

    One that fails is replaced alone, once a first rollout has shown that the batch works.
    """

    def __init__(
        self,
        task: Task,
        agent: Agent,
        rng: np.random.Generator,
        heartbeat: Heartbeat,
        rules: Overlap,
        first: Handover | None,
    ) -> None:
        """The batch has only the `first` copy, if one is handed over, until `resize` is called."""
        sizes, lanes = agent.buffer.sizes, agent.lanes
        self._task, self._sizes, self._rules, self._lanes = task, sizes, rules, lanes
        self._rng, self._heartbeat, capacity = rng, heartbeat, len(lanes.live)
        self._streams = np.concatenate([new_stream(rng) for _ in range(capacity)])
        self._row_type, self._workers = row_type(lanes), Workers(rules.hang_seconds)
        self._numbers: list[int] = []  # the `env_index` of each lane that has been used
        self._working: set[int] = set()  # lanes with a copy, or one that is being replaced
        self._joining: set[int] = set()  # lanes whose copy was added, and is still starting
        self._untried: set[int] = set()  # and those whose added copy has yet to end a step
        self._reply_rows: dict[int, bytes] = {}  # replies that are not in `lanes` yet
        self._in_flight: dict[int, int] = {}  # lanes with an unrecorded step, and its version
        self._answered: list[int] = []  # those of them that have its result
        self._failed: list[int] = []  # to be replaced, once their last step is recorded
        self._open: set[int] = set()  # lanes that may add to the present trajectory
        self._calls = list(first.calls) if first else []
        self._failures = [0] * capacity  # of each lane, in a row
        self._notices: dict[str, None] = {}
        self._relabelled: list[list[Steps]] = [[] for _ in range(capacity)]
        self._has_collected, self.restarts = False, 0
        self._first_pace = first.pace if first else Pace(0, 0)
        self._growth: Growth | None = None
        self._grower: Grower | None = None
        self._spare_numbers: Iterator[int] = iter(())  # numbers for the copies that are added
        self.late: list[int] = []
        if first:
            agent.take_over(first.lane_states)
            self._workers.adopt(0, first.link, first.lifeline)
            self._numbers, self._working = [task.first_index], {0}

    def resize(self, count: int, overlap: Overlap | None, growth: Growth | None) -> None:
        """Start copies until `count` lanes have had one. Any more are added by the `growth`."""
        if not overlap:
            return
        self._rules, self._growth = overlap, growth
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            for lane in range(len(self._numbers), count):
                self._working.add(lane)
                self._add_copy(self._task.first_index + lane)
            self._wait_for(sorted(self._working))
            on_failure.pop_all()
        if growth and not self._grower:
            pace = replace(self._first_pace, copies=len(self._working), is_overlapped=True)
            self._grower = Grower(growth, pace, self._workers.template.pid)
            self._spare_numbers = iter(growth.numbers)

    def pace(self) -> Pace | None:
        return self._grower.pace if self._grower else None

    def unroll(self, agent: Agent) -> None:
        rollout, began = agent.rollout, time.perf_counter_ns()
        self._open, self.late = set(self._working), []
        if self._growth and rollout.target:
            unroll = self._growth.unroll(len(self._open))
            agent.buffer.wanted = min(agent.buffer.wanted, len(self._open) * unroll)
        while not self._heartbeat[STOP]:
            self._record(agent)
            for lane in [lane for lane in self._failed if lane not in self._in_flight]:
                self._failed.remove(lane)
                agent.buffer.cut(lane)
                self._start_worker(lane)
            wanted = self._steps_to_start(agent)
            if not wanted and (self._rules.carries or not self._in_flight):
                break
            if self._grower and not self._joining:
                self._grow_or_shrink(agent, self._grower.wanted())
            idle = (x for x in self._open if x not in self._in_flight and self._workers.is_idle(x))
            self._act(agent, list(idle)[:wanted])
            self._receive()
        agent.buffer.carry(list(self._in_flight))
        if self._rules.even:
            episodes = rollout.episodes[: rollout.counts[EPISODES]]
            episodes[:] = episodes[np.lexsort(episodes.T)]  # their order would depend on timing
        spent = time.perf_counter_ns() - began
        rollout.counts[ENVIRONMENT_NS], self._has_collected = (
            spent - rollout.counts[INFERENCE_NS],
            True,
        )

    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Send a call to every copy. A busy one makes it before its next step."""
        idle = [lane for lane in self._working if self._workers.is_idle(lane)]
        self._calls.append((method, args, kwargs))
        for lane in self._working | self._joining:
            self._workers.send(lane, CALL, method, args, kwargs)
        self._wait_for(idle or [min(self._working)], calling=True)

    def restart(self) -> None:
        for lane in self._working:
            self._workers.send(lane, RESTART)

    def relabelled(self) -> Sequence[Steps]:
        found, self._relabelled = self._relabelled, [[] for _ in self._relabelled]
        return [steps for of_lane in found for steps in of_lane]

    def notices(self) -> list[str]:
        return list(self._notices)[-_KEPT_NOTICES:]

    def close(self) -> None:
        self._heartbeat[CLOSING] = 1
        for _ in self._workers.close():
            self._heartbeat[TICKS] += 1
        self._heartbeat[CLOSING] = 0

    def _steps_to_start(self, agent: Agent) -> int:
        """How many more steps may start for this trajectory."""
        missing = int(agent.buffer.wanted - agent.rollout.counts[ROWS])
        if self._rules.even and agent.rollout.target:  # `_record` closes each lane in time
            return len(self._open)
        if not self._rules.carries:
            return max(min(missing - len(self._in_flight), len(self._open)), 0)
        return len(self._open) if missing and len(self._open) == len(self._working) else 0

    def _grow_or_shrink(self, agent: Agent, count: int) -> None:
        """Start further copies, or close the latest ones as they fall idle."""
        for _ in range(count - len(self._working)):
            self._joining.add(lane := len(self._numbers))
            self._untried.add(lane)
            self._add_copy(next(self._spare_numbers))
        for lane in sorted(self._working)[count:] if len(self._working) > count else ():
            if lane not in self._in_flight and self._workers.is_idle(lane):
                self._copy_to_lanes([lane] if lane in self._reply_rows else [])
                agent.buffer.cut(lane)
                self._workers.dismiss(lane)
                self._forget(lane)

    def _forget(self, lane: int) -> None:
        for lanes in (self._working, self._open, self._joining, self._untried):
            lanes.discard(lane)
        self._in_flight.pop(lane, None)

    def _act(self, agent: Agent, ready: list[int]) -> None:
        """Choose the actions of these lanes, and send them to their workers."""
        began, lanes, stream = time.perf_counter_ns(), self._lanes, agent.sampler.stream
        is_timed = bool(self._grower and not self._grower.pace.limit)
        self._copy_to_lanes([lane for lane in ready if lane in self._reply_rows])
        # Alone and with its own random stream, a lane's action does not depend on the others.
        for group in [[lane] for lane in ready] if self._rules.even else filter(None, [ready]):
            lanes.live[: len(group)], stream[0] = group, self._streams[group[0]]
            agent.act(len(group))
            self._streams[group[0]] = stream[0]
            acted = time.perf_counter_ns()
            for lane, command in zip(group, lanes.commands, strict=False):
                self._workers.send(lane, STEP, command.tobytes(), is_timed)
                self._in_flight[lane] = agent.version
            agent.rollout.counts[INFERENCE_NS] += acted - began
            began = time.perf_counter_ns()

    def _record(self, agent: Agent) -> None:
        """Record the steps whose results have arrived, as far as the rollout has room."""
        rollout, lanes, wanted = agent.rollout, self._lanes, agent.buffer.wanted
        room, most = wanted - rollout.counts[ROWS], rollout.room
        if self._rules.even and rollout.target:
            room, most = len(self._answered), ceil_div(wanted, len(self._working))
        done, self._answered = self._answered[:room], self._answered[room:]
        if not done:
            return
        self._copy_to_lanes(done)
        lanes.live[: len(done)], rollout.rows[: len(done)] = done, agent.buffer.next_rows(done)
        agent.record(len(done))
        for lane in done:
            if (version := self._in_flight.pop(lane)) != agent.version:
                self.late.append(version)
            ended = lanes.ends[lane] != GOES_ON
            if self._failures[lane] and (ended or agent.buffer.played(lane) >= _USEFUL_STEPS):
                self._failures[lane] = 0
            if rollout.lengths[lane] == most or (ended and not rollout.target):
                self._open.remove(lane)

    def _copy_to_lanes(self, chosen: list[int]) -> None:
        if chosen:
            rows = np.frombuffer(b"".join(map(self._reply_rows.pop, chosen)), self._row_type)
            places = np.array(chosen)
            for name in RESULTS:
                getattr(self._lanes, name)[places] = rows[name]

    def _wait_for(self, chosen: Sequence[int], calling: bool = False) -> None:
        def busy(lane: int) -> bool:
            is_gone = lane in self._failed or lane not in self._working
            return not (is_gone or self._workers.is_idle(lane))

        while any(map(busy, chosen)) and not self._heartbeat[STOP]:
            self._receive(calling)

    def _receive(self, calling: bool = False) -> None:
        self._heartbeat[TICKS] += 1  # each worker is watched on its own
        for lane, reply in self._workers.receive():
            if isinstance(reply, Reply):
                self._note_reply(lane, reply)
            elif calling and reply.of_call:
                raise CallError(reply.of_call)
            elif lane in self._working or lane in self._joining:  # or it was dismissed
                self._note_failure(lane, reply)

    def _note_reply(self, lane: int, reply: Reply) -> None:
        self._reply_rows[lane] = reply.row  # which still holds the last step's result
        if reply.kind != READY:
            self._answered.append(lane)
            self._untried.discard(lane)
        self._relabelled[lane] += reply.relabelled
        if reply.notices:
            self._notices |= dict.fromkeys(reply.notices)
        if self._grower and reply.computed:
            self._grower.note(lane, Lap(reply.waited, reply.computed), steps=reply.kind != READY)
        if self._grower and lane in self._joining:
            self._joining.remove(lane)
            self._working.add(lane)
            self._open.add(lane)
            self._grower.joined(len(self._working))

    def _add_copy(self, number: int) -> None:
        self._numbers.append(number)
        self._start_worker(len(self._numbers) - 1)

    def _start_worker(self, lane: int) -> None:
        spec = WorkerSpec(
            task=self._task.numbered_from(self._numbers[lane]),
            sizes=self._sizes,
            seed=int(self._rng.integers(2**63)),
            is_first=not (lane or self._has_collected),
            calls=self._calls,
            pause=max(self._failures[lane] - 1, 0),
        )
        self._workers.start(lane, spec)

    def _note_failure(self, lane: int, failure: Failure) -> None:
        """Have a failed copy replaced, or give it up if it was an added one, or raise."""
        name = f"Environment {self._numbers[lane]}"
        if failure.bad_input:
            raise InputError(failure.text)
        if self._grower and lane in self._untried:  # the simulator can serve no more
            self._forget(lane)
            return self._grower.failed(len(self._working), failure.text)
        self._failures[lane] += 1
        if not self._has_collected or self._failures[lane] > self._rules.max_restarts:
            raise RunError(f"{name} failed:\n{failure.text}")
        shown = failure.text.splitlines()[-1] if self.restarts else f"\n{failure.text}"
        self._notices[f"{name} failed and is being replaced: {shown}"] = None
        self.restarts += 1
        self._failed.append(lane)
        if lane not in self._answered:
            self._in_flight.pop(lane, None)
        return None
