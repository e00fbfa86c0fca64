"""Weights in, a trajectory out: an actor's work, in its own thread or in its child process."""

import bisect
import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ..core.codec import decode, encode
from ..core.errors import InputError, RunError, explained, traced
from ..core.processes.child import inherited_descriptors
from ..core.processes.heartbeat import STOP, Heartbeat
from ..kernels.global_generators import seed_all, seed_compiled
from ..kernels.randomness import new_stream
from ..policy.heads.stochastic import ActionSampler
from ..policy.spaces import action_layout
from ..policy.weights import Weights
from ..replay.columns import Steps
from ..replay.roles import EnvCall, EnvCallError
from ..replay.trajectory import SNAPSHOT_FORMAT, Snapshot, Trajectory
from .acting.agents import Agent
from .acting.lanes import ENVIRONMENT_NS, INFERENCE_NS, Lanes
from .acting.rollout import RolloutBuffer, record
from .envs.base import Envs
from .envs.compiled.batch import CompiledEnvs, load_unroll_kernel
from .envs.faults import api_checked
from .envs.games.batch import Games
from .envs.gym.batch import GymEnvs, SeparateEnvs
from .envs.kinds import fill, gym_envs
from .envs.overlap.batch import CallError, OverlappedEnvs, RunningCopy
from .envs.overlap.worker import Server, row_type
from .envs.pace import Pace, PaceMeter
from .spec import RolloutSpec


class Collected(NamedTuple):
    """An encoded trajectory and what it took."""

    payload: bytes
    steps: int
    episodes: int
    rounds: int  # steps of the batch of environments
    inference_seconds: float
    environment_seconds: float
    notices: list[str]
    restarts: int  # of single environments, so far
    pace: Pace | None = None  # so far, if it is being measured
    may_wait: bool = False  # steps have waited, but too seldom to be sure of it

    @property
    def seconds(self) -> float:
        """The time of the rollout."""
        return self.inference_seconds + self.environment_seconds


class Handover(NamedTuple):
    """What a collector leaves to the one that overlaps its first copy's steps with others."""

    lane_states: Sequence[Any]
    pace: Pace
    calls: Sequence[tuple[Any, ...]]


def _new_agent(spec: RolloutSpec, buffer: RolloutBuffer, rng: np.random.Generator) -> Agent:
    layout = action_layout(spec.task.action_space)
    sampler = ActionSampler(layout, np.zeros(spec.network.head.stds, np.float32), new_stream(rng))
    return Agent(spec.network, spec.explore, sampler, buffer)


def _new_buffer(spec: RolloutSpec, lanes: Lanes | None = None) -> RolloutBuffer:
    lanes = lanes or Lanes.empty(spec.lanes, spec.sizes, 0 if spec.task.game else spec.task.figures)
    # The steps of all policies count towards a game's trajectory, which `Games` sees to.
    return RolloutBuffer(spec.sizes, lanes, spec.room, spec.steps or 0, spec.gamma, spec.first_lane)


def load_kernels(spec: RolloutSpec) -> None:
    """Compile a rollout's kernels, or load them from the cache, on one of no steps."""
    for other in spec.others:
        load_kernels(other)
    buffer = RolloutBuffer(spec.sizes, Lanes.empty(1, spec.sizes, 0), 1, 1, 1.0)
    agent = _new_agent(spec, buffer, np.random.default_rng(0))
    if spec.task.compiled:
        load_unroll_kernel(agent)
    else:
        agent.act(0)
        record(buffer.rollout, buffer.lanes, 0)
    buffer.finish()


class Collector:
    """A batch of environments, a random stream and the weights last pulled.

    For Gymnasium's environments it seeds the global generators, so it wants a process of its own.
    """

    def __init__(
        self,
        heartbeat: Heartbeat,
        spec: RolloutSpec,
        seed: np.random.SeedSequence,
        snapshot: bytes | None = None,
        first_only: bool = False,
        handover: Handover | None = None,
    ) -> None:
        """With `first_only`, it makes and measures one environment, until it is `refit`."""
        self._heartbeat, self._rng, task = heartbeat, np.random.default_rng(seed), spec.task
        self._name, self._spec, self._seed = task.factory.name, spec, seed
        acting = spec.each * 2 if spec.self_play else spec.each
        self._agents = [_new_agent(own, _new_buffer(own), self._rng) for own in acting]
        self._agent = first = self._agents[0]
        self._buffer, lanes = first.buffer, first.lanes
        self._calls = list(handover.calls) if handover else []
        self._envs: Envs
        if task.compiled:
            seed_compiled(int(self._agent.sampler.stream[0]))
            self._envs = CompiledEnvs(task, lanes, self._rng, heartbeat)
        elif task.game:
            load_kernels(spec)
            seed_all(seed)
            tasks = [own.task for own in spec.each]
            self._envs = Games(tasks, self._agents, spec.envs, self._rng, heartbeat)
        elif spec.overlap:
            load_kernels(spec)  # before the first tick, or it would count towards a hang
            running = None
            if handover:
                first.take_over(handover.lane_states)
                link, lifeline = inherited_descriptors()
                running = RunningCopy(link, lifeline, handover.pace, handover.calls)
            given = task, spec.sizes, lanes, self._rng, heartbeat
            self._envs = overlapped = OverlappedEnvs(*given, spec.overlap, running)
            overlapped.fill(1 if handover and spec.growth else spec.envs, spec.overlap, spec.growth)
        else:
            load_kernels(spec)
            seed_all(seed)
            meter = PaceMeter() if first_only or spec.growth else None
            self._envs = stock = gym_envs(task, lanes, self._rng, heartbeat, int(first_only))
            stock.watch_precision()
            stock.meter = meter
            if meter:
                meter.lap()  # a slow first reset is a reason to look out for a second
        own: tuple[Any, ...] = (self._buffer.rollout.running, self._agent.sampler.stream)
        if spec.network.state_size:
            own += (self._agent.states,)
        if spec.explore is not spec.network.head.draw:
            own += (self._buffer.rollout.exploring,)
        self._arrays = (*self._envs.saved_arrays, *own) if self._envs.saved_arrays else ()
        self._snapshot = snapshot and decode(snapshot, Snapshot, "A snapshot", SNAPSHOT_FORMAT)
        self._fresh, self._last_call = not handover, 0
        # Stacks of plain numbers are too small to be worth it.
        stacking = spec.stacking
        stacked = spec.sizes.obs_dtype == np.uint8 and stacking.frames > 1
        self._leaves = [(start, width) for start, _, width in stacking.leaves.tolist() if stacked]
        if isinstance(self._envs, CompiledEnvs):  # or many actors would all do so in the first step
            self._envs.load(self._agent)
            self._buffer.finish()

    def collect(
        self, weights: bytes | None, calls: Sequence[EnvCall] = (), limit: int | None = None
    ) -> Collected | None:
        """Make the calls, and roll out under these weights or the last ones. None if stopped.

        The trajectory ends with the round of steps that reaches any `limit`.
        """
        if not (self._fresh and calls):
            return self._collect(weights, calls, limit)
        try:
            return self._collect(weights, calls, limit)
        except EnvCallError:
            raise
        except Exception as error:  # left among the run's calls, its cause would block every resume
            self.close()
            if call := self._breaking_call(weights, calls):
                raise self._dropped(call, "broke", error) from None
            raise

    def refit(self, spec: RolloutSpec) -> None:
        """Go on under the run's final sizes, with the environments that it has and any more."""
        before, envs, self._spec = self._agent, self._envs, spec
        self._buffer = _new_buffer(
            spec, before.lanes if spec.overlap else before.lanes.first(spec.envs)
        )
        self._agent = _new_agent(spec, self._buffer, self._rng)
        self._agent.take_over(before.lane_states)
        self._agents = [self._agent]
        if isinstance(envs, GymEnvs):
            envs.meter = envs.meter if spec.growth else None
            fill(envs, spec.task, self._rng, spec.envs)
        elif isinstance(envs, OverlappedEnvs) and spec.overlap:
            envs.fill(spec.envs, spec.overlap, spec.growth)

    def hand_over(self) -> Handover:
        """Close all environments but the first, which it is about to `serve`."""
        assert isinstance(self._envs, SeparateEnvs)
        pace = self._envs.pace() or Pace(0, 0)
        self._envs.keep_first()
        return Handover([rows[:1] for rows in self._agent.lane_states], pace, self._calls)

    def serve(self, spec: RolloutSpec) -> None:
        """Step its one environment for another collector, until that closes it."""
        envs, rows = self._envs, row_type(spec.sizes, spec.task.figures)
        assert isinstance(envs, SeparateEnvs)

        def start(closing: contextlib.ExitStack) -> GymEnvs:
            closing.callback(envs.close)
            return envs

        # The original stays open, since its end says that this process has ended.
        link = Connection(os.dup(inherited_descriptors()[0]))
        Server(link, self._name, self._agent.lanes, rows).run(start)

    def _breaking_call(self, weights: bytes | None, calls: Sequence[EnvCall]) -> EnvCall | None:
        """One up to which new environments work and with which they fail, if there is one."""

        def fails(count: int) -> bool:
            try:
                with contextlib.closing(
                    Collector(self._heartbeat, self._spec, self._seed.spawn(1)[0])
                ) as trial:
                    trial._collect(weights, calls[:count])
            except Exception:
                return True
            return False

        if not fails(len(calls)):
            return None
        count = bisect.bisect_left(range(len(calls)), True, key=fails)
        return calls[count - 1] if count and not fails(count - 1) else None

    def _dropped(self, call: EnvCall, verb: str, error: Exception) -> EnvCallError:
        cause = error if isinstance(error, CallError) else explained(error)
        return EnvCallError(
            f"call_envs({call.method!r}) {verb} {self._name}: {cause}",
            call.number,
        )

    def _collect(
        self, weights: bytes | None, calls: Sequence[EnvCall], limit: int | None = None
    ) -> Collected | None:
        if self._fresh:
            self._catch_up(calls)
        else:
            self._make(calls)
        if weights is not None:  # without frozen ones, those of the present version stand in
            given = itertools.cycle(decode(weights, Weights).policies)
            for agent, own in zip(self._agents, given, strict=False):
                agent.receive(own)
        while not (by_policy := self._unroll(limit)):
            if self._heartbeat[STOP]:
                return None
        episodes, envs = self._envs.episodes(self._agent), self._envs
        snapshot = self._save() if self._arrays else None
        trajectory = Trajectory(by_policy, episodes, snapshot, envs.late, envs.relabelled())
        if self._leaves:
            trajectory = trajectory.with_frames_once(self._spec.task.stack, self._leaves)
        payload = encode(trajectory)
        counts, steps = self._buffer.rollout.counts.tolist(), sum(map(len, by_policy.values()))
        return Collected(
            payload=payload,
            steps=steps,
            episodes=len(episodes),
            rounds=max(int(agent.rollout.lengths.max()) for agent in self._agents),
            inference_seconds=counts[INFERENCE_NS] / 1e9,
            environment_seconds=counts[ENVIRONMENT_NS] / 1e9,
            notices=envs.notices(),
            restarts=envs.restarts,
            pace=envs.pace(),
            may_wait=bool(isinstance(envs, GymEnvs) and envs.meter and envs.meter.may_wait),
        )

    def _unroll(self, limit: int | None) -> dict[int, Steps]:
        """The steps of each policy that has any. Only frozen ones may have acted, in a game."""
        for agent in self._agents:
            agent.buffer.clear(limit)
        with self._with_notices(), api_checked(self._name):
            self._envs.unroll(self._agent)
        if self._heartbeat[STOP]:
            return {}
        learning = self._agents[: 1 + len(self._spec.others)]
        found = {policy: agent.buffer.finish() for policy, agent in enumerate(learning)}
        for steps in found.values():
            steps.check_finite()
        return {policy: steps for policy, steps in found.items() if len(steps)}

    def close(self) -> None:
        """Close the environments."""
        self._envs.close()

    @contextlib.contextmanager
    def _with_notices(self) -> Iterator[None]:
        """No trajectory brings them if the environment fails, and an unused mask may be why."""
        try:
            yield
        except (InputError, RunError):
            raise
        except Exception as error:
            if notices := self._envs.notices():
                raise RunError(f"{traced(error)} ({notices[0]})") from error
            raise

    def _save(self) -> bytes:
        stream = msgspec.json.encode(self._rng.bit_generator.state).decode()
        return encode(Snapshot(self._arrays, stream, self._last_call), SNAPSHOT_FORMAT.version)

    def _catch_up(self, calls: Sequence[EnvCall]) -> None:
        """Bring new environments to where the run's earlier calls have left the others."""
        self._fresh, snapshot = False, self._snapshot
        self._make([call for call in calls if not snapshot or call.number <= snapshot.call])
        if snapshot:
            self._rng.bit_generator.state = msgspec.json.decode(snapshot.stream)
            for array, saved in zip(self._arrays, snapshot.arrays, strict=True):
                array[:] = saved
            self._make([call for call in calls if call.number > snapshot.call])
        elif calls:  # their first episodes began without them
            self._envs.restart()

    def _make(self, calls: Sequence[EnvCall]) -> None:
        for call in calls:
            try:
                self._envs.call(call.method, *msgspec.msgpack.decode(call.arguments))
            except Exception as error:
                raise self._dropped(call, "failed on", error) from None
            self._last_call = call.number
            if self._spec.growth and not self._spec.overlap:  # for the copies that may be added
                self._calls.append((call.method, *msgspec.msgpack.decode(call.arguments)))
