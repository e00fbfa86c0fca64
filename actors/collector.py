"""Weights in, a trajectory out: an actor's work, in its own thread or in its child process."""

import bisect
import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ..core.codec import decode, encode
from ..core.errors import InputError, RunError, explained, traced
from ..core.heartbeat import STOP, Heartbeat
from ..kernels.global_generators import seed_all, seed_compiled
from ..kernels.randomness import new_stream
from ..policy.heads.stochastic import ActionSampler, Draw
from ..policy.network import Network
from ..policy.spaces import action_layout
from ..policy.weights import Weights
from ..replay.columns import Sizes, sizes_of
from ..replay.roles import EnvCall, EnvCallError
from ..replay.trajectory import SNAPSHOT_FORMAT, Snapshot, Trajectory
from .agents import Agent
from .envs.base import Envs
from .envs.compiled.batch import CompiledEnvs, load_unroll_kernel
from .envs.faults import api_checked
from .envs.overlap.batch import CallError, Overlap, OverlappedEnvs
from .envs.starting import gym_envs
from .envs.task import Task
from .lanes import ENVIRONMENT_NS, EPISODES, INFERENCE_NS, Lanes
from .rollout import RolloutBuffer, record


@dataclasses.dataclass(frozen=True)
class RolloutSpec:
    """What every actor of a run collects."""

    task: Task
    network: Network  # what the algorithm gives its actors
    explore: Draw
    envs: int
    unroll: int  # steps of each environment; with `whole_episodes`, their cap
    whole_episodes: bool
    gamma: float
    overlap: Overlap | None = None
    linked: bool = False  # see `Sizes`

    def of_actor(self, index: int) -> "RolloutSpec":
        """With that actor's own indices for its environments."""
        return dataclasses.replace(self, task=self.task.numbered_from(index * self.envs))

    @property
    def room(self) -> int:
        """The most steps of one environment in a trajectory."""
        if self.overlap and not self.overlap.even:  # quick lanes make up for those that wait
            return 4 * self.unroll + 4
        # While some lanes of a vector spend steps on resets, the others make up for them.
        skips = self.task.vector_size and not self.whole_episodes
        return 2 * self.unroll + 1 if skips else self.unroll

    @property
    def sizes(self) -> Sizes:
        """What the columns depend on."""
        return sizes_of(self.network, self.task.action_space, self.task.wide, self.linked)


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


def _new_agent(spec: RolloutSpec, buffer: RolloutBuffer, rng: np.random.Generator) -> Agent:
    layout = action_layout(spec.task.action_space)
    sampler = ActionSampler(layout, np.zeros(spec.network.head.stds, np.float32), new_stream(rng))
    return Agent(spec.network, spec.explore, sampler, buffer)


def load_kernels(spec: RolloutSpec) -> None:
    """Compile a rollout's kernels, or load them from the cache, on one of no steps."""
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
    ) -> None:
        self._heartbeat, self._rng, task = heartbeat, np.random.default_rng(seed), spec.task
        self._name, self._spec, self._seed = task.factory.name, spec, seed
        target = 0 if spec.whole_episodes else spec.envs * spec.unroll
        lanes = Lanes.empty(spec.envs, spec.sizes, task.figures)
        self._buffer = RolloutBuffer(
            spec.sizes, lanes, spec.room, target, spec.gamma, task.first_index
        )
        self._agent = _new_agent(spec, self._buffer, self._rng)
        self._envs: Envs
        if task.compiled:
            seed_compiled(int(self._agent.sampler.stream[0]))
            self._envs = CompiledEnvs(task, lanes, self._rng, heartbeat)
        elif spec.overlap:
            load_kernels(spec)  # before the first tick, or it would count towards a hang
            self._envs = OverlappedEnvs(task, spec.sizes, spec.overlap, lanes, self._rng, heartbeat)
        else:
            load_kernels(spec)
            seed_all(seed)
            self._envs = stock = gym_envs(task, lanes, self._rng, heartbeat)
            stock.watch_precision()
        own: tuple[Any, ...] = (self._buffer.rollout.running, self._agent.sampler.stream)
        if spec.network.state_size:
            own += (self._agent.states,)
        if spec.explore is not spec.network.head.draw:
            own += (self._buffer.rollout.exploring,)
        self._arrays = (*self._envs.saved_arrays, *own) if self._envs.saved_arrays else ()
        self._snapshot = snapshot and decode(snapshot, Snapshot, "A snapshot", SNAPSHOT_FORMAT)
        self._fresh, self._last_call = True, 0
        if isinstance(self._envs, CompiledEnvs):  # or many actors would all do so in the first step
            self._envs.load(self._agent)
            self._buffer.finish()

    def collect(self, weights: bytes | None, calls: Sequence[EnvCall] = ()) -> Collected | None:
        """Make the calls, and roll out under these weights or the last ones. None if stopped."""
        if not (self._fresh and calls):
            return self._collect(weights, calls)
        try:
            return self._collect(weights, calls)
        except EnvCallError:
            raise
        except Exception as error:  # left among the run's calls, its cause would block every resume
            self.close()
            if call := self._breaking_call(weights, calls):
                raise self._dropped(call, "broke", error) from None
            raise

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
            f"call_envs({call.method!r}) {verb} {self._name}, and is dropped from the run with "
            f"all later calls: {cause}",
            call.number,
        )

    def _collect(self, weights: bytes | None, calls: Sequence[EnvCall]) -> Collected | None:
        if self._fresh:
            self._catch_up(calls)
        else:
            self._make(calls)
        if weights is not None:
            self._agent.receive(decode(weights, Weights))
        rollout = self._buffer.rollout
        self._buffer.clear()
        with self._with_notices(), api_checked(self._name):
            self._envs.unroll(self._agent)
        if self._heartbeat[STOP]:
            return None
        steps = self._buffer.finish()
        steps.check_finite()
        episodes = rollout.episodes[: rollout.counts[EPISODES]]
        snapshot, envs = self._save() if self._arrays else None, self._envs
        payload = encode(Trajectory(steps, episodes, snapshot, envs.late, envs.relabelled()))
        counts = rollout.counts.tolist()
        seconds = counts[INFERENCE_NS] / 1e9, counts[ENVIRONMENT_NS] / 1e9
        rounds = int(rollout.lengths.max())
        told = envs.notices(), envs.restarts
        return Collected(payload, len(steps), counts[EPISODES], rounds, *seconds, *told)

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
