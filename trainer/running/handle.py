"""The handle through which the user's `on_update` reads and steers a run."""

import numbers
import sys
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from ...core.errors import InputError
from ...learner.learner import LearnerState
from ...policy.policy import Policy
from ...replay.roles import EnvCall
from ..progress.counters import Requests
from .recorder import Recorder

# Every checkpoint holds all the calls of a run. Each counts as its arguments and this much more.
MAX_CALL_BYTES, _CALL_OVERHEAD = 2**26, 64
MAX_LOGGED = 1000


class RunHandle:
    """A run between two updates. It is of use only inside `on_update`."""

    def __init__(self, recorder: Recorder, requests: Requests, stop: Callable[[], None]) -> None:
        self._recorder, self._requests, self._stop = recorder, requests, stop
        self._bytes = sum(len(call.arguments) + _CALL_OVERHEAD for call in requests.calls)
        self._version: int | None = None
        self._policy: Policy | None = None

    @property
    def metrics(self) -> dict[str, Any]:
        """The metrics row of this update."""
        self._require_version()
        row: dict[str, Any] = msgspec.to_builtins(self._recorder.row())
        return row

    @property
    def policy(self) -> Policy:
        """The policy that this update made. It keeps its weights while training goes on."""
        self._require_version()
        self._policy = self._policy or Policy(self._recorder.policy().for_agent())
        return self._policy

    def policy_of(self, agent: str) -> Policy:
        """The policy that this update made for one agent of a game."""
        self._require_version()
        return Policy(self._recorder.policy().for_agent(agent))

    def log(self, name: str, value: float) -> None:
        """Show a number under `logged` in the metrics and the summary, until it is logged again."""
        self._require_version()
        value = value.item() if getattr(value, "shape", None) == () else value  # type: ignore[attr-defined]
        logged, name = self._requests.logged, _storable(name, "log")
        is_number = isinstance(value, numbers.Real)
        if not (is_number and abs(value) <= sys.float_info.max):
            raise InputError(f"log takes a name and a finite number, not {name!r}, {value!r:.60}.")
        if name not in logged and len(logged) == MAX_LOGGED:
            raise InputError(f"A run can log {MAX_LOGGED:,} names, and {name!r} is one more.")
        logged[name] = float(value)

    def save(self) -> None:
        """Write a checkpoint and the policy now."""
        self._require_version()
        self._recorder.save("running")

    def stop(self) -> None:
        """Make this update the last."""
        self._require_version()
        self._stop()

    def call_envs(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        """Have a method of each training environment called, before it meets the next version.

        All calls are made again, in order, on environments that are made later in the run.
        """
        calls, version = self._requests.calls, self._require_version() + 1
        method = _storable(method, "call_envs")
        try:
            packed = msgspec.msgpack.encode((args, kwargs), enc_hook=_encode_numpy)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InputError(
                f"call_envs({method!r}) cannot send its arguments: {error}. Use numbers, text, "
                "bytes, lists and dicts."
            ) from None
        if self._bytes + len(packed) + _CALL_OVERHEAD > MAX_CALL_BYTES:
            raise InputError(f"The calls of a run may hold {MAX_CALL_BYTES >> 20} MiB in all.")
        self._bytes += len(packed) + _CALL_OVERHEAD
        calls.append(EnvCall(calls[-1].number + 1 if calls else 1, version, method, packed))

    def _require_version(self) -> int:
        """The version of the present update. Raises if `on_update` has already returned."""
        if self._version is None:
            raise InputError("A run's handle can be used only while `on_update` has it.")
        return self._version


OnUpdate = Callable[[RunHandle], object]


def call_with(handle: RunHandle, on_update: OnUpdate, state: LearnerState, _batch: object) -> None:
    """The hook that lends the handle to the user's function."""
    handle._version, handle._policy = state.version, None
    try:
        on_update(handle)
    finally:
        handle._version = None


def _storable(name: Any, taker: str) -> str:
    """A name as plain text. Raises for one that would make every later checkpoint fail."""
    try:
        return str.encode(name).decode()
    except (TypeError, UnicodeError):
        raise InputError(f"{taker} takes a name in valid Unicode text, not {name!r:.60}.") from None


def _encode_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        return value.tolist()
    raise TypeError(f"msgpack cannot carry a {type(value).__name__}")
