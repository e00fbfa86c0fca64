"""Each private name of a library is used in one module, and is still there."""

import concurrent.futures.thread
import threading
from pathlib import Path

import gymnasium
import pytest
from gymnasium.wrappers import TimeLimit
from helpers import ROOT

from yimpala.actors.envs.factory import StepLimit
from yimpala.trainer.planning.resolving import resolve


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("._get_obs", "actors/envs/factory.py"),
        ("_helperlib", "kernels/global_generators.py"),
        ("CompileResult._rebuild", "kernels/caching/cache.py"),
        ("JITCodeLibrary", "kernels/compiler.py"),
        ("_BatchNorm", "policy/parts/pytorch/checks.py"),
        ("_NormBase", "policy/parts/pytorch/checks.py"),
        ('"_max_episode_steps"', "actors/envs/describing.py"),
        ("._max_episode_steps", "actors/envs/factory.py"),
        ("ray._private", "trainer/engines/ray.py"),
        ("_threads_queues", "trainer/engines/embedded.py"),
        ("_LocalModeRuntime__", "trainer/engines/embedded.py"),
    ],
)
def test_one_module_uses_it(name, module):
    sources = (file for init in ROOT.glob("*/__init__.py") for file in init.parent.rglob("*.py"))
    assert [file for file in sources if name in file.read_text()] == [ROOT / module]


def test_python_joins_the_threads_in_this_map_at_exit():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        thread = pool.submit(threading.current_thread).result()
        assert thread in concurrent.futures.thread._threads_queues
    assert "_threads_queues" in concurrent.futures.thread._python_exit.__code__.co_names


def test_this_switch_still_keeps_ray_on_loopback():
    ray = pytest.importorskip("ray")
    assert isinstance(ray._private.ray_constants.ENABLE_RAY_CLUSTER, bool)
    assert "ray_constants.ENABLE_RAY_CLUSTER" in Path(ray._private.services.__file__).read_text()


def test_pytorchs_private_bases_tell_batch_norms_from_other_norms():
    nn = pytest.importorskip("torch").nn
    bases = nn.modules.batchnorm._BatchNorm, nn.modules.batchnorm._NormBase

    def kinds(*layers):
        return {tuple(issubclass(layer, base) for base in bases) for layer in layers}

    assert kinds(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm) == {(True, True)}
    assert kinds(nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d) == {(False, True)}
    assert kinds(nn.GroupNorm, nn.LayerNorm) == {(False, False)}


def test_gymnasium_keeps_a_time_limit_under_this_name():
    def limited():
        return TimeLimit(gymnasium.make("CartPole-v1"), 7)

    assert limited()._max_episode_steps == 7
    assert resolve(limited, {}).task.time_limit == 7
    [wrapper] = StepLimit(gymnasium.make("CartPole-v1"), 7).spec.additional_wrappers
    assert wrapper.kwargs == {"max_episode_steps": 7}


def test_no_source_imports_a_test_library():
    sources = (file for init in ROOT.glob("*/__init__.py") for file in init.parent.rglob("*.py"))
    assert [file for file in sources if "unittest" in file.read_text()] == []
