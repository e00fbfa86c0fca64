"""Holds the real SDK's local mode to the rules of a cluster, which cannot be started in CI.

The cluster engine runs unchanged on top. Each rule is one that openYuanrong documents.
"""

import contextlib
import random
import threading
import time

import numpy as np
from yr.exception import GetTimeoutError, YRRuntimeError
from yr.fnruntime import write_to_cbuffer
from yr.runtime_holder import global_runtime
from yr.serialization import Serialization

from yimpala.trainer.engines import embedded


def copied(value):
    """A value as another process would receive it."""
    return Serialization().deserialize(write_to_cbuffer(Serialization().serialize(value)))


class Cluster:
    """Room for `slots` actors. A share of all calls is made twice, at once or later."""

    def __init__(self, runtime, patch):
        self.slots, self.repeat_share, self.creation_error = 64, 0.1, None
        self.options, self.roles, self.repeated = {}, {}, 0
        self.living, self.silent, self._refused = [], set(), {}
        self._runtime, self._callees, self._late = runtime, {}, []
        self._rng, self._lock = random.Random(0), threading.RLock()
        self._real, self.terminators, self.over = {}, set(), threading.Event()
        for name in ("create_instance", "invoke_instance", "get", "terminate_instance"):
            self._real[name] = getattr(runtime, name)
            patch.setattr(runtime, name, getattr(self, name))

    def instances(self, role):
        return [instance for instance in self.living if self.roles[instance] == role]

    def kill(self, instance):
        """End its process."""
        with self._lock:
            if instance not in self.living:
                return
            self.living.remove(instance)
        role = self._runtime._LocalModeRuntime__invoke_client.workers[instance]._instance
        (role.stop if self.roles[instance] == "Actor" else role.close)()

    def create_instance(self, func_meta, args, opt, group_info=None):
        assert 300 <= opt.cpu <= 16_000
        assert opt.memory >= 128
        assert 1 <= opt.concurrency <= 1000
        assert opt.idle_timeout == -1, "it would be evicted after 300 idle seconds"
        assert not opt.need_order
        opt.check_options_range()
        instance = self._real["create_instance"](func_meta, list(map(copied, args)), opt)
        with self._lock:
            role = self.roles[instance] = func_meta.className
            self.options[role] = opt
            # Creation is asynchronous: a failure shows only at the first call.
            if self.creation_error and role in self.creation_error[0]:
                self._refused[instance] = self.creation_error[1]
            elif role == "Actor" and len(self.instances(role)) >= self.slots:
                self._refused[instance] = "no available resource that meets the request"
            else:
                self.living.append(instance)
        return instance

    def invoke_instance(self, func_meta, instance_id, args, opt, return_nums):
        def send():
            received = list(map(copied, args))
            return self._real["invoke_instance"](func_meta, instance_id, received, opt, return_nums)

        if instance_id not in self.living or instance_id in self.silent:
            unanswered = f"unanswered-{random.getrandbits(64)}"
            self._callees[unanswered] = instance_id
            return [unanswered]
        answers, chance = [send()], self._rng.random()
        if chance < self.repeat_share / 2:
            answers.append(send())
        with self._lock:
            self.repeated += chance < self.repeat_share
            if self.repeat_share / 2 <= chance < self.repeat_share:
                self._late.append(send)
            late = self._late.pop(0) if len(self._late) > 3 else None
        if late:
            with contextlib.suppress(RuntimeError):  # its instance is gone
                late()
        self._callees[answers[-1][0]] = instance_id
        return answers[-1]

    def get(self, ids, timeout, allow_partial):
        assert isinstance(timeout, int)
        assert timeout > 0, "-1 would block for ever"
        callee, result = self._callees[ids[0]], None
        if not ids[0].startswith("unanswered"):
            [result] = self._real["get"](ids, timeout, allow_partial)
        elif callee in self.living:
            time.sleep(timeout)
        if callee not in self.living:
            raise YRRuntimeError(message=self._refused.get(callee, "the instance has exited"))
        if result is None:
            raise GetTimeoutError(message="failed to get object")
        return [copied(result)]

    def terminate_instance(self, instance_id):
        self.terminators.add(threading.current_thread())
        if instance_id in self.silent:  # it lives on, unseen
            self.over.wait(30)
        else:
            self.kill(instance_id)
            # Local mode trips over a call that is still queued. A cluster just drops it.
            with contextlib.suppress(AttributeError):
                self._real["terminate_instance"](instance_id)


@contextlib.contextmanager
def cluster_rules(patch):
    """Makes `engine="cluster"` train in this process, under a cluster's rules."""
    with embedded.connect(None):
        assert not copied(np.zeros(9)).flags.writeable
        assert isinstance(copied(b"x"), memoryview)
        patch.setattr("yimpala.trainer.engines.cluster.initialise", lambda **_: None)
        patch.setattr("yimpala.trainer.engines.cluster.cluster_problem", lambda _: None)
        cluster = Cluster(global_runtime.get_runtime(), patch)
        try:
            yield cluster
        finally:
            cluster.over.set()
            for instance in cluster.silent:
                cluster.kill(instance)
