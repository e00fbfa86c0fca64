"""An openYuanrong cluster, in which an instance is a process on some node."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

import yr

from ...core.errors import InputError
from ...core.processes.launcher import ONE_THREAD
from ..options.config import Config
from .base import Engine, Needs, join, reach
from .installation import START_CLUSTER, cluster_problem, node_address
from .yuanrong import YuanrongEngine, initialise

# The ranges that yr.InvokeOptions documents.
_MILLICORES, _LEAST_MEGABYTES, _MOST_CALLS = (300, 16_000), 128, 1000
_LABEL = "yimpala-actor"
# The SDK sends NODE as 0 and POD as 1, and release 0.10.0's scheduler reads 0 as POD and 1 as NODE.
# So this arrives as NODE. Read as POD, it would mean a function agent, and `yr start` gives each
# node exactly one of those.
_EACH_NODE = yr.AffinityScope.POD
# The threads that end instances, and how long the end of a run waits for them.
_TERMINATING, _TERMINATE_SECONDS = "yimpala-terminate", 3
_FRONTEND = (
    "One address is a frontend's (port 8888), which runs only after `yr start --master -s "
    "mode.master.frontend=true`. Or give a node's function proxy and data worker, by default "
    "HOST:22773,HOST:31501."
)


@contextlib.contextmanager
def connect(config: Config) -> Iterator[Engine]:
    """Join the cluster at the address or, with none, the one that this machine is a node of."""
    if problem := cluster_problem(config.address):
        raise InputError(problem)
    address = config.address or node_address()
    parts = address.split(",") if address else []
    if len(parts) > 2:
        raise InputError(f"Bad address {config.address!r}: give one or two, as HOST:PORT.")
    # One address is a frontend's. Two are a node's function proxy and its data worker.
    reached = (reach(part, _FRONTEND if len(parts) == 1 else START_CLUSTER) for part in parts)
    settings = dict(zip(("server_address", "ds_address"), reached, strict=False))
    join(lambda: initialise(**settings), _FRONTEND if len(parts) == 1 else START_CLUSTER)
    try:
        yield ClusterEngine(config.node_seconds)
    finally:
        deadline = time.monotonic() + _TERMINATE_SECONDS
        for thread in threading.enumerate():
            if thread.name == _TERMINATING:
                thread.join(max(deadline - time.monotonic(), 0))


class ClusterEngine(YuanrongEngine):
    """A cluster's engine. The cluster's own recovery is off, since it would lose a role's state."""

    def options(self, needs: Needs) -> Any:
        least, most = _MILLICORES
        options = yr.InvokeOptions(
            cpu=min(max(round(1000 * needs.cpus), least), most),
            memory=max(needs.megabytes, _LEAST_MEGABYTES),
            concurrency=min(needs.concurrency, _MOST_CALLS),
            idle_timeout=-1,
            env_vars=dict(ONE_THREAD),
        )
        if needs.spread:
            others = [yr.LabelOperator(yr.OperatorType.LABEL_EXISTS, _LABEL)]
            kind = (yr.AffinityKind.INSTANCE, yr.AffinityType.PREFERRED_ANTI)
            options.labels = [_LABEL]
            options.schedule_affinities = [yr.Affinity(*kind, others, _EACH_NODE)]
        return options

    def is_instance_lost(self, error: Exception) -> bool:
        # The runtime reports its own failures as these. Those of the code called are left out.
        from_runtime = isinstance(error, yr.exception.YRError | ConnectionError)
        from_runtime |= type(error) is RuntimeError
        return from_runtime and not isinstance(error, yr.YRInvokeError | TypeError | ValueError)

    def destroy(self, instance: Any, stuck: bool) -> None:
        def terminate() -> None:
            with contextlib.suppress(RuntimeError, yr.exception.YRError):  # its node is gone
                instance.terminate()

        # On a dead node it blocks for 30 seconds, and this is the learner's thread.
        threading.Thread(target=terminate, name=_TERMINATING, daemon=True).start()
