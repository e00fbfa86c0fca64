"""A Ray cluster, or a private Ray instance on this machine."""

import contextlib
import dataclasses
import functools
import os
import secrets
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.files import scratch_folder
from ...core.imports import need
from ...core.processes.launcher import ONE_THREAD
from ..options.config import Config
from .base import Engine, Needs, NoAnswerError, join, reach

_REMEDY = (
    "Run `ray start --head` here, or `ray start --address HOST:PORT` to make this machine a node. "
    "With no --address, yimpala starts a private instance."
)
_TOKEN = secrets.token_hex()  # of private instances; Ray reads it once in a process
_QUIET = {"log_to_driver": False, "logging_level": "ERROR"}

# Under `uv run`, Ray would upload the working folder and install the project again.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
ray = need("ray", "--engine ray")


@contextlib.contextmanager
def connect(config: Config) -> Iterator[Engine]:
    """Use the program's own connection, else join the address, else start an instance."""
    address, variables = config.address, dict(ONE_THREAD)
    private = not (address or ray.is_initialized())
    with contextlib.ExitStack() as stack:
        if private:
            variables |= {"HOME": str(Path.home()), "PYTHONPATH": os.pathsep.join(sys.path)}
            home = stack.enter_context(scratch_folder())
            # Without this file, Ray asks cloud metadata addresses even with reporting off.
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            stack.callback(ray.shutdown)
            # The last setting, for all its name, keeps the instance on loopback.
            closed = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
            closed["RAY_AUTH_TOKEN"] = os.environ.get("RAY_AUTH_TOKEN", _TOKEN)
            with _environment(closed | {"HOME": str(home)}), _on_loopback():
                ray.init("local", include_dashboard=False, **_QUIET)
        elif address and not ray.is_initialized():
            reached = address if address == "auto" else reach(address, _REMEDY)
            join(lambda: ray.init(reached, **_QUIET), _REMEDY)
            stack.callback(ray.shutdown)
        elif address and address != "auto":
            joined = ray.get_runtime_context().gcs_address
            if reach(address, _REMEDY) != joined:
                raise InputError(
                    f"This program has joined Ray at {joined}, not {address}. Leave the address "
                    "unset, or call ray.shutdown() first."
                )
        yield RayEngine(config.node_seconds, private, variables)


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Set environment variables for a while, and then restore the whole environment."""
    before = os.environ.copy()
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def _on_loopback() -> Iterator[None]:
    """Keep Ray on loopback. It read that variable on import, and has no public setting for it."""
    constants = ray._private.ray_constants
    before, constants.ENABLE_RAY_CLUSTER = constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER = before


@dataclasses.dataclass(frozen=True)
class RayEngine(Engine):
    """Runs each role as a threaded Ray actor."""

    private: bool  # on one machine, roles share the cores as they do on the embedded engine
    variables: dict[str, str]

    @property
    def reserves(self) -> bool:
        return not self.private

    def create(self, role: type, arguments: tuple[Any, ...], needs: Needs) -> Any:
        node = ray.get_runtime_context().get_node_id()
        # Under a soft affinity, Ray places what reserves nothing at random.
        here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
        # The learner's node often offers no resources, so what runs beside it asks for none.
        reserves = needs.spread and self.reserves
        options = {"num_cpus": needs.cpus, "memory": needs.megabytes * 2**20} if reserves else {}
        declared = _declared(role).options(
            max_concurrency=needs.concurrency,
            scheduling_strategy="SPREAD" if needs.spread else here,
            runtime_env={"env_vars": self.variables},
            **{"num_cpus": 0} | options,
        )
        return declared.remote(*arguments)

    def invoke(self, instance: Any, method: str, arguments: tuple[Any, ...]) -> Any:
        return getattr(instance, method).remote(*arguments)

    def fetch(self, reference: Any, seconds: float) -> Any:
        try:
            return ray.get(reference, timeout=seconds)
        except ray.exceptions.GetTimeoutError:
            raise NoAnswerError from None

    def is_instance_lost(self, error: Exception) -> bool:
        if isinstance(error, ray.exceptions.RayTaskError):
            return False
        return isinstance(error, ray.exceptions.RayError | ConnectionError)

    def destroy(self, instance: Any, stuck: bool) -> None:
        ray.kill(instance)


@functools.cache
def _declared(role: type) -> Any:
    return ray.remote(role)
