"""openYuanrong's local mode, in which an instance is a pool of threads in this process."""

import concurrent.futures.thread
import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import yr
from yr.runtime_holder import global_runtime

from ..options.config import Config
from .base import Engine, Needs, NoAnswerError
from .yuanrong import YuanrongEngine, initialise


@contextlib.contextmanager
def connect(_config: Config) -> Iterator[Engine]:
    """Start local mode."""
    # The address is never dialled. Without one, yr looks for a cluster.
    initialise(local_mode=True, server_address="127.0.0.1:1", in_cluster=True)
    yield EmbeddedEngine(patience=3600)  # a thread is never lost, only slow


class EmbeddedEngine(YuanrongEngine):
    """Runs roles as threads, and frees the results and threads that local mode leaves behind."""

    remote = False

    def options(self, needs: Needs) -> Any:
        return yr.InvokeOptions(concurrency=needs.concurrency)

    def fetch(self, reference: Any, seconds: float) -> Any:
        result = super().fetch(reference, seconds)
        if result is None:  # local mode's answer to a timeout
            raise NoAnswerError
        _free_result(reference.id)
        return result

    def destroy(self, instance: Any, stuck: bool) -> None:
        instance.terminate()
        _free_result(instance.instance_id)
        for thread in threading.enumerate():
            if thread.name.startswith(instance.instance_id):
                if stuck:
                    _abandon(thread)
                else:
                    thread.join(1)


def _abandon(thread: threading.Thread) -> None:
    """Keep Python from waiting at exit for an executor's thread, by a private map."""
    concurrent.futures.thread._threads_queues.pop(thread, None)  # type: ignore[attr-defined]


def _free_result(object_id: str) -> None:
    """Free a result. Local mode keeps each for ever, and only its private maps can let one go."""
    runtime = global_runtime.get_runtime()
    store = runtime._LocalModeRuntime__local_store
    store.release(object_id)
    store._LocalObjectStore__obj_future_map.pop(object_id, None)
    store._LocalObjectStore__obj_cnt_map.pop(object_id, None)
    runtime._LocalModeRuntime__object_ids.pop(object_id, None)
