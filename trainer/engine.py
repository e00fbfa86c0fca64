"""The embedded engine: each role is a `@yr.instance` in openYuanrong's local mode.

In local mode an instance is a pool of threads in this process. `yr` is imported late, because
it is slow to import and child processes, `--help` and `yimpala.load` have no use for it.
"""

import concurrent.futures.thread
import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

Role = TypeVar("Role")

# The roles' methods bound their own waits, so this passes only if the engine has failed.
_CALL_SECONDS = 3600
_starting = threading.Lock()


class Handle:
    """An instance whose methods are called like those of the role itself."""

    def __init__(self, instance: Any) -> None:
        self.instance = instance

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)
        invoke = getattr(self.instance, method).invoke
        return lambda *arguments: _fetch(invoke(*arguments), _CALL_SECONDS)


class Engine:
    """Places roles and carries their calls."""

    def __init__(self) -> None:
        import yr

        # Once per process: each `init` starts a thread that `finalize` does not end.
        with _starting:
            if not yr.is_initialized():
                # The address is never dialled. Without one, yr looks for a cluster.
                yr.init(yr.Config(local_mode=True, server_address="127.0.0.1:1", in_cluster=True))

    def spawn(self, role: Callable[..., Role], *arguments: Any, concurrency: int) -> Role:
        """Create an instance that serves `concurrency` calls at once."""
        import yr

        options = yr.InvokeOptions(concurrency=concurrency)
        return cast(Role, Handle(_declared(role).options(options).invoke(*arguments)))

    def start(self, role: object, method: str, *arguments: Any) -> Callable[[int], bool]:
        """Begin a long call. Returns a function that waits some seconds for it to end."""
        reference = getattr(cast(Handle, role).instance, method).invoke(*arguments)

        def ended(seconds: int) -> bool:
            try:
                _fetch(reference, seconds)
            except TimeoutError:
                return False
            return True

        return ended

    def release(self, role: object, stuck: bool = False) -> None:
        """End an instance whose calls have all returned or, if `stuck`, never will."""
        instance = cast(Handle, role).instance
        instance.terminate()
        _forget(instance.instance_id)
        for thread in threading.enumerate():
            if thread.name.startswith(instance.instance_id):
                if stuck:  # Python would wait for it at exit
                    concurrent.futures.thread._threads_queues.pop(thread, None)  # type: ignore[attr-defined]
                else:
                    thread.join(1)


@functools.cache
def _declared(role: type) -> Any:
    import yr

    return yr.instance(role)


def _fetch(reference: Any, seconds: int) -> Any:
    import yr

    # Local mode answers a timeout with None, so no method of a role returns None.
    result = yr.get(reference, seconds)
    if result is None:
        raise TimeoutError(f"openYuanrong gave no answer in {seconds} s")
    _forget(reference.id)
    return result


def _forget(object_id: str) -> None:
    """Local mode keeps every result for ever, and only its private maps can let one go."""
    from yr.runtime_holder import global_runtime

    runtime = global_runtime.get_runtime()
    store = runtime._LocalModeRuntime__local_store
    store.release(object_id)
    store._LocalObjectStore__obj_future_map.pop(object_id, None)
    store._LocalObjectStore__obj_cnt_map.pop(object_id, None)
    runtime._LocalModeRuntime__object_ids.pop(object_id, None)
