"""Turns weights into a trajectory. It runs in the actor's thread or in its child process."""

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
from ..core.processes.heartbeat import STOP, Heartbeat
from ..kernels.randomness import new_stream
from ..policy.heads.stochastic import ActionSampler
from ..policy.spaces import action_layout
from ..policy.weights import Weights
from ..replay.columns import Steps
from ..replay.roles import EnvCall, EnvCallError
from ..replay.trajectory import SNAPSHOT_FORMAT, Snapshot, Trajectory
from .acting.agents import Agent
from .acting.lanes import ENVIRONMENT_NS, INFERENCE_NS, Lanes
from .acting.rollout import RolloutBuffer
from .envs.base import CallError, Handover
from .envs.compiled.batch import load_unroll_kernel
from .envs.compiled.env import load_built_in
from .envs.faults import api_checked
from .envs.gym.separate import SeparateEnvs
from .envs.kinds import make_envs
from .envs.overlap.worker import Server
from .envs.pace import Pace
from .spec import PolicySpec, RolloutSpec


class Collected(NamedTuple):
    """An encoded trajectory, with the counts and times of collecting it."""

    payload: bytes
    steps: int
    episodes: int
    rounds: int  # steps of the batch of environments
    inference_seconds: float
    environment_seconds: float
    notices: list[str]
    restarts: int  # of single environments, so far
    pace: Pace | None = None  # so far, if it is being measured
    is_translated: bool = False
    is_compiling: bool = False
    may_wait: bool = False  # steps have waited, but too seldom to be sure of it

    @property
    def seconds(self) -> float:
        """The time that the rollout took."""
        return self.inference_seconds + self.environment_seconds


def _new_agent(policy: PolicySpec, buffer: RolloutBuffer, rng: np.random.Generator) -> Agent:
    layout, stds = action_layout(policy.task.action_space), policy.network.head.stds
    sampler = ActionSampler(layout, np.zeros(stds, np.float32), new_stream(rng))
    return Agent(policy.network, policy.explore, sampler, buffer)


def _new_buffer(spec: RolloutSpec, policy: PolicySpec, lanes: Lanes | None = None) -> RolloutBuffer:
    figures = 0 if spec.task.game else spec.task.figures
    # The steps of all policies count towards a game's trajectory, which `Games` sees to.
    return RolloutBuffer(
        policy.sizes,
        lanes or Lanes.empty(spec.lanes_of(policy), policy.sizes, figures),
        room=spec.room,
        target=spec.steps or 0,
        gamma=spec.gamma,
        first_index=spec.first_lane,
    )


def load_kernels(spec: RolloutSpec) -> None:
    """Compile a rollout's kernels, or load them from the cache, by running them on no steps."""
    for policy in spec.policies:
        lanes = Lanes.empty(1, policy.sizes, 0)
        buffer = RolloutBuffer(policy.sizes, lanes, room=1, target=1, gamma=1.0)
        agent = _new_agent(policy, buffer, np.random.default_rng(0))
        if spec.task.compiled:
            load_built_in(spec.task.compiled)
            load_unroll_kernel(agent)
        else:
            agent.act(0)
            agent.record(0)
        buffer.finish()


class Collector:
    """A batch of environments, and the agents that act in it with the weights last given.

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
        """Make the environments. With `first_only` it makes and measures one, until `refit`."""
        self._heartbeat, self._rng, task = heartbeat, np.random.default_rng(seed), spec.task
        self._name, self._spec, self._seed = task.factory.name, spec, seed
        acting = spec.policies * 2 if spec.self_play else spec.policies
        self._agents = [_new_agent(own, _new_buffer(spec, own), self._rng) for own in acting]
        self._agent = self._agents[0]
        self._calls = list(handover.calls) if handover else []
        if not task.compiled:
            load_kernels(spec)  # before the first tick, or it would count towards a hang
        self._envs = make_envs(
            [own.task for own in spec.policies],
            self._agents,
            count=spec.envs,
            seed=seed,
            rng=self._rng,
            heartbeat=heartbeat,
            overlap=spec.overlap,
            growth=spec.growth,
            first_only=first_only,
            handover=handover,
        )
        own: tuple[Any, ...] = (self._agent.rollout.running, self._agent.sampler.stream)
        policy = spec.policies[0]  # only compiled environments are saved, and those have one
        if policy.network.state_size:
            own += (self._agent.states,)
        if policy.explore is not policy.network.head.draw:
            own += (self._agent.rollout.exploring,)
        self._saved_arrays = (*self._envs.saved_arrays, *own) if self._envs.saved_arrays else ()
        self._snapshot = snapshot and decode(snapshot, Snapshot, "A snapshot", SNAPSHOT_FORMAT)
        self._needs_catch_up, self._last_call = not handover, 0
        # Stacks of plain numbers are too small to be worth it.
        stacking = spec.stacking
        stacked = spec.sizes.obs_dtype == np.uint8 and stacking.frames > 1
        self._stacked_spans = [
            (start, width) for start, _, width in stacking.leaves.tolist() if stacked
        ]
        self._agent.buffer.finish()  # loads its kernels, ahead of the first rollout

    def collect(
        self, weights: bytes | None, calls: Sequence[EnvCall] = (), limit: int | None = None
    ) -> Collected | None:
        """Make the `calls`, and collect with these weights or the last ones. None if stopped.

        The trajectory ends with the round of steps that reaches any `limit`.
        """
        if not (self._needs_catch_up and calls):
            return self._collect(weights, calls, limit)
        try:
            return self._collect(weights, calls, limit)
        except EnvCallError:
            raise
        except Exception as error:  # left among the run's calls, its cause would block every resume
            self.close()
            if call := self._breaking_call(weights, calls):
                raise self._call_error(call, "broke", error) from None
            raise

    def refit(self, spec: RolloutSpec) -> None:
        """Switch to the run's final sizes. The environments stay, and any more are added."""
        before, self._spec = self._agent, spec
        lanes = before.lanes if spec.overlap else before.lanes.first(spec.envs)
        [policy] = spec.policies
        self._agent = _new_agent(policy, _new_buffer(spec, policy, lanes), self._rng)
        self._agent.take_over(before.lane_states)
        self._agents = [self._agent]
        self._envs.resize(spec.envs, spec.overlap, spec.growth)

    def hand_over(self, link: int, lifeline: int) -> Handover:
        """Close all environments but the first, and describe that one for the next collector."""
        assert isinstance(self._envs, SeparateEnvs)
        pace, states = self._envs.pace() or Pace(0, 0), [x[:1] for x in self._agent.lane_states]
        self._envs.keep_first()
        return Handover(link, lifeline, lane_states=states, pace=pace, calls=self._calls)

    def serve(self, link: int) -> None:
        """After `hand_over`, step the environment for the next collector, until that closes it."""
        assert isinstance(self._envs, SeparateEnvs)
        # The original descriptor stays open, since its end says that this process has ended.
        Server(Connection(os.dup(link)), self._envs).run()

    def _breaking_call(self, weights: bytes | None, calls: Sequence[EnvCall]) -> EnvCall | None:
        """Find by bisection the first call after which new environments fail, if there is one."""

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

    def _call_error(self, call: EnvCall, verb: str, error: Exception) -> EnvCallError:
        cause = error if isinstance(error, CallError) else explained(error)
        return EnvCallError(
            f"call_envs({call.method!r}) {verb} {self._name}: {cause}",
            call.number,
        )

    def _collect(
        self, weights: bytes | None, calls: Sequence[EnvCall], limit: int | None = None
    ) -> Collected | None:
        if self._needs_catch_up:
            self._catch_up(calls)
        else:
            self._make_calls(calls)
        if weights is not None:  # without frozen ones, those of the present version stand in
            given = itertools.cycle(decode(weights, Weights).policies)
            for agent, own in zip(self._agents, given, strict=False):
                agent.receive(own)
        while not (by_policy := self._unroll(limit)):
            if self._heartbeat[STOP]:
                return None
        episodes, envs = self._envs.episodes(self._agent), self._envs
        snapshot = self._encoded_snapshot() if self._saved_arrays else None
        trajectory = Trajectory(
            by_policy, episodes, snapshot, late=envs.late, relabelled=envs.relabelled()
        )
        if self._stacked_spans:
            trajectory = trajectory.with_frames_once(self._spec.task.stack, self._stacked_spans)
        payload = encode(trajectory)
        counts, steps = self._agent.rollout.counts.tolist(), sum(map(len, by_policy.values()))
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
            is_translated=envs.is_translated,
            is_compiling=envs.is_compiling,
            may_wait=envs.may_wait(),
        )

    def _unroll(self, limit: int | None) -> dict[int, Steps]:
        """Fill the rollouts, and return the steps of each learning policy that has acted."""
        for agent in self._agents:
            agent.buffer.clear(limit)
        with self._with_notices(), api_checked(self._name):
            self._envs.unroll(self._agent)
        if self._heartbeat[STOP]:
            return {}
        learning = self._agents[: len(self._spec.policies)]
        found = {policy: agent.buffer.finish() for policy, agent in enumerate(learning)}
        for steps in found.values():
            steps.check_finite()
        return {policy: steps for policy, steps in found.items() if len(steps)}

    def close(self) -> None:
        """Close the environments."""
        self._envs.close()

    @contextlib.contextmanager
    def _with_notices(self) -> Iterator[None]:
        """Add the first notice to an environment's error, since an unused mask may be why."""
        try:
            yield
        except (InputError, RunError):
            raise
        except Exception as error:
            if notices := self._envs.notices():
                raise RunError(f"{traced(error)} ({notices[0]})") from error
            raise

    def _encoded_snapshot(self) -> bytes:
        stream = msgspec.json.encode(self._rng.bit_generator.state).decode()
        return encode(
            Snapshot(self._saved_arrays, stream, self._last_call), SNAPSHOT_FORMAT.version
        )

    def _catch_up(self, calls: Sequence[EnvCall]) -> None:
        """Bring new environments up to date: restore any snapshot, and make the earlier calls."""
        self._needs_catch_up, snapshot = False, self._snapshot
        self._make_calls([call for call in calls if not snapshot or call.number <= snapshot.call])
        if snapshot:
            self._rng.bit_generator.state = msgspec.json.decode(snapshot.stream)
            for array, saved in zip(self._saved_arrays, snapshot.arrays, strict=True):
                array[:] = saved
            self._make_calls([call for call in calls if call.number > snapshot.call])
        elif calls:  # their first episodes began without them
            self._envs.restart()

    def _make_calls(self, calls: Sequence[EnvCall]) -> None:
        for call in calls:
            try:
                self._envs.call(call.method, *msgspec.msgpack.decode(call.arguments))
            except Exception as error:
                raise self._call_error(call, "failed on", error) from None
            self._last_call = call.number
            if self._spec.growth and not self._spec.overlap:  # for the copies that may be added
                self._calls.append((call.method, *msgspec.msgpack.decode(call.arguments)))
