"""A private Ray instance, in a network namespace so that nothing it does can leave the test.

benchmarks/cluster.py tests Ray across hosts, and needs root.
"""

import json
import subprocess
import sys

import psutil
import pytest
from helpers import WITH_TOYS, assert_adds_up

pytestmark = pytest.mark.slow
pytest.importorskip("ray")
CLOSED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]

PROGRAM = """
import json, socket, yimpala
from helpers import error_of
from yimpala.trainer import engines
from yimpala.trainer.options.config import Config
on_ray = {"engine": "ray", "progress": False}
resumed = yimpala.resume("half", steps=40_000, **on_ray)
with engines.connect(Config(engine="ray")):  # the other runs share the program's own connection
    faulty = {"env_args": {"fault": "crash", "marker": "marker"}, "replay_share": 0}
    mended = yimpala.train("toy_envs:Faulty-v0", actors=1, steps=6000, **faulty, **on_ray)
    game = yimpala.train("toy_games:Nim", self_play=True, mode="sync", actors=1, steps=1, **on_ray)
    other = socket.create_server(("127.0.0.1", 7000))
    refusal = error_of(yimpala.train, "CartPole-v1", address="127.0.0.1:7000", **on_ray)
print(json.dumps([resumed.summary, mended.summary, game.summary, refusal]))
"""


def closed(folder, *command):
    if subprocess.run(["env", *CLOSED, "true"], capture_output=True).returncode:
        pytest.skip("needs Linux's network namespaces and iproute2")
    cache = WITH_TOYS.get("XDG_CACHE_HOME", f"{WITH_TOYS['HOME']}/.cache")
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {"HOME": str(folder), "XDG_CACHE_HOME": cache, "RAY_USAGE_STATS_ENABLED": "0"}
    variables["RAY_worker_niceness"] = "0"  # or the other tests would starve its workers
    words = [*CLOSED, sys.executable, *command]
    return subprocess.run(
        words, cwd=folder, env=WITH_TOYS | variables, capture_output=True, text=True
    )


def test_resume_and_supervision_give_what_they_do_embedded(train, tmp_path):
    whole = train(mode="sync", steps=40_000).summary
    train(mode="sync", steps=20_000, out=tmp_path / "half")
    done = closed(tmp_path, "-c", PROGRAM)
    assert done.returncode == 0, done.stderr
    resumed, mended, game, refusal = json.loads(done.stdout)
    assert (resumed["engine"], resumed["weights_sha256"]) == ("ray", whole["weights_sha256"])
    embedded = train("toy_games:Nim", self_play=True, mode="sync", actors=1, steps=1).summary
    assert game["weights_sha256"] == embedded["weights_sha256"]
    assert mended["actor_restarts"] == 1
    assert_adds_up(mended)
    assert "InputError: This program has joined Ray at" in refusal
    ours = [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(tmp_path)]
    assert psutil.wait_procs(ours, timeout=30)[1] == []


def test_a_bug_is_told_from_a_lost_process(tmp_path):
    program = """
import os
from helpers import error_of
from yimpala.trainer import engines
from yimpala.trainer.options.config import Config
from yimpala.trainer.engines.base import Needs
class Role:
    def fail(self): return 1 / 0
    def die(self): os._exit(1)
with engines.connect(Config(engine="ray", node_seconds=60)) as engine:
    role = engine.spawn(Role, needs=Needs(1, 0, 0))
    names = [error_of(method).partition(":")[0] for method in (role.fail, role.die)]
print(" ".join(names) + ".")  # in one write, since a thread of Ray's prints the death
"""
    assert "RayTaskError(ZeroDivisionError) LostError." in closed(tmp_path, "-c", program).stdout


def test_a_missing_cluster_gets_its_remedy(tmp_path):
    options = ["--engine", "ray", "--address", "127.0.0.1:6379"]
    done = closed(tmp_path, "-m", "yimpala", "train", "CartPole-v1", *options)
    assert done.returncode == 2
    assert "ray start --head" in done.stderr
    assert not (tmp_path / "runs").exists()
