"""The cluster engine on a fake cluster or, given YIMPALA_TEST_CLUSTER=ADDRESS, on a real one."""

import contextlib
import json
import os
import re
import socket
import threading

import pytest
from helpers import ROOT, assert_adds_up, cli, error_of, metrics, wait_until

import yimpala
from yimpala.actors.actor import Actor
from yimpala.core.imports import EXTRAS, how_to_install
from yimpala.learner.server import ParameterServer
from yimpala.replay.queue import TrajectoryQueue
from yimpala.trainer.engines import cluster as cluster_engine
from yimpala.trainer.engines import installation
from yimpala.trainer.options.config import Config

ADDRESS = os.environ.get("YIMPALA_TEST_CLUSTER")  # "none" on one of its nodes


@pytest.fixture
def engine(request):
    """The options that choose the cluster."""
    if not ADDRESS:
        request.getfixturevalue("cluster")
    return {"engine": "cluster", "address": ADDRESS}


@contextlib.contextmanager
def meanwhile(run, *faults):
    """Apply each fault once the run has made progress since the one before."""

    def apply():
        for fault in faults:
            rows = len(metrics(run))
            wait_until(lambda rows=rows: len(metrics(run)) > rows + 1)
            fault()
            done.append(fault)

    done, thread = [], threading.Thread(target=apply, daemon=True)
    thread.start()
    yield
    assert len(done) == len(faults), "the run ended too soon"


def test_it_solves_cartpole(train, engine):
    summary = train(**engine).summary
    assert summary["solved"]
    assert (summary["samples"]["lost"], summary["actor_restarts"]) == (0, 0)
    assert_adds_up(summary)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"mode": "sync"},
        {"mode": "pipelined", "algo": "reinforce"},
        {"mode": "sync", "algo": "ppo", "native": False},
    ],
)
def test_barrier_modes_give_the_embedded_engines_weights(train, request, options):
    expected = train(steps=20_000, **options).summary["weights_sha256"]
    engine = request.getfixturevalue("engine")
    assert train(steps=20_000, **options, **engine).summary["weights_sha256"] == expected


def test_a_resume_may_move_to_the_cluster(train, request):
    whole, half = (train(mode="sync", steps=steps) for steps in (40_000, 20_000))
    engine = request.getfixturevalue("engine")
    summary = yimpala.resume(half, steps=40_000, progress=False, **engine).summary
    assert summary["engine"] == "cluster"
    assert summary["weights_sha256"] == whole.summary["weights_sha256"]


@pytest.mark.slow
@pytest.mark.parametrize(("actors", "bound"), [(1, 0), (4, 0), (4, 1), (4, 3)])
def test_the_bound_on_staleness_holds(train, engine, actors, bound):
    summary = train(actors=actors, max_staleness=bound, steps=60_000, **engine).summary
    assert summary["staleness"]["max"] <= bound
    assert summary["samples"]["lost"] == 0
    assert_adds_up(summary)


def test_a_slow_learner_holds_back_actors_whose_calls_overlap(train, engine):
    summary = train(actors=3, queue_size=1, epochs=30, steps=40_000, **engine).summary
    trajectory = summary["env_steps"] / summary["updates"] / 3
    # Each actor may have one in flight, and one that it has just collected.
    assert summary["collected_steps"] - summary["samples"]["sent"] <= 3 * 2 * trajectory
    assert (summary["queue"]["max_depth"], summary["samples"]["dropped"]) == (1, 0)
    assert_adds_up(summary)


def test_roles_ask_for_resources_and_actors_for_distance(train, cluster):
    train(engine="cluster", steps=20_000, actor_cpus=0.1, actor_memory=900)
    actor, queue = cluster.options["Actor"], cluster.options["TrajectoryQueue"]
    assert (actor.cpu, actor.memory, queue.concurrency) == (300, 900, 4)
    assert actor.schedule_affinities[0].label_operators[0].key in actor.labels
    assert cluster.repeated > 0


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["async", "pipelined", "sync"])
def test_every_role_can_be_lost(train, cluster, tmp_path, mode):
    roles, run = ("Actor", "TrajectoryQueue", "ParameterServer"), tmp_path / "a"
    faults = [lambda role=role: cluster.kill(cluster.instances(role)[0]) for role in roles]
    with meanwhile(run, *faults):
        options = {"mode": mode, "steps": 4096 * 50, "step_delay": 0.001}
        summary = train(engine="cluster", out=run, **options).summary
    assert (summary["actor_restarts"], summary["recoveries"]) == (1, 2)
    assert_adds_up(summary)


@pytest.mark.slow
def test_a_silent_actor_is_replaced_and_then_ignored(train, cluster, tmp_path):
    # It goes on pushing: only the driver cannot reach it.
    with meanwhile(tmp_path / "a", lambda: cluster.silent.add(cluster.instances("Actor")[0])):
        options = {"mode": "sync", "steps": 4096 * 80, "step_delay": 0.001, "node_seconds": 2}
        summary = train(engine="cluster", out=tmp_path / "a", batch_size=4096, **options).summary
    assert (summary["actor_restarts"], summary["env_steps"]) == (1, 4096 * summary["updates"])
    assert threading.current_thread() not in cluster.terminators, "it would wait for 30 s"
    assert_adds_up(summary)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["async", "sync"])
def test_it_starts_short_of_actors_and_takes_up_the_rest(train, cluster, tmp_path, capfd, mode):
    cluster.slots = 1
    with meanwhile(tmp_path / "a", lambda: setattr(cluster, "slots", 3)):
        options = {"mode": mode, "seconds": 4, "step_delay": 0.001, "node_seconds": 2}
        summary = train(engine="cluster", actors=3, out=tmp_path / "a", **options).summary
    said = capfd.readouterr().err
    assert said.index("Going on with 1 of 3 actors") < said.index("Going on with 3 of 3 actors")
    assert summary["actor_restarts"] == 0
    assert_adds_up(summary)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["TrajectoryQueue.pop", "ParameterServer.latest", "Actor.status"]
)
def test_a_bug_in_a_role_is_not_taken_for_a_lost_host(train, cluster, capsys, monkeypatch, method):
    def wrong(*_):
        raise TimeoutError("a bug")

    role, name = method.split(".")
    roles = {kind.__name__: kind for kind in (TrajectoryQueue, ParameterServer, Actor)}
    train(engine="cluster", steps=1)  # declares the roles with their own methods
    monkeypatch.setattr(roles[role], name, wrong)
    said = error_of(train, engine="cluster", max_restarts=1, seconds=20)
    assert "TimeoutError: a bug" in said
    assert "lost" not in said + capsys.readouterr().err


@pytest.mark.slow
def test_no_room_for_any_actor_is_an_error(train, cluster, monkeypatch):
    cluster.slots = 0
    monkeypatch.setattr("yimpala.trainer.supervision.placement.JOIN_SECONDS", 2)
    with pytest.raises(yimpala.RunError, match=r"(?s)lower --actor-cpus.*no available resource"):
        train(engine="cluster")


@pytest.mark.parametrize("role", ["Actor", "ParameterServer"])
def test_a_node_without_the_package_gets_its_remedy(train, cluster, role):
    cluster.creation_error = ([role], "ModuleNotFoundError: No module named 'yimpala'")
    with pytest.raises(yimpala.InputError, match=r"named 'yimpala'\. Install .* on every node"):
        train(engine="cluster")


def test_a_missing_cluster_or_curl_is_named_and_leaves_no_folder(train, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(installation, "SESSION_FILE", tmp_path / "none")
    with pytest.raises(yimpala.InputError, match="apt install curl"):
        train(engine="cluster")
    (tmp_path / "curl").touch(0o755)
    with pytest.raises(yimpala.InputError, match="yr start --master"):
        train(engine="cluster")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(yimpala.InputError, match=f"answers at {address}.*frontend=true"):
            train(engine="cluster", address=address)
        deaf.listen()
        monkeypatch.setattr("yimpala.trainer.engines.base.JOIN_SECONDS", 0.2)
        monkeypatch.setattr(cluster_engine, "initialise", lambda **_: threading.Event().wait(2))
        with pytest.raises(yimpala.InputError, match="Cannot join the cluster: no answer"):
            train(engine="cluster", address=address)
    assert [file.name for file in tmp_path.iterdir()] == ["curl"]


def test_any_running_node_can_drive_and_a_stopped_one_cannot(tmp_path, monkeypatch):
    def session(pid):
        ports = {"function_proxy.grpc_port": str(port), "ds_worker.port": port}
        joining = {"for-join": {"agent.ip": "127.0.0.1", "function_master.ip": None, **ports}}
        parts = {"components": {"function_proxy": {"pid": pid}}, "cluster_info": joining}
        installation.SESSION_FILE.write_text(json.dumps(parts))

    settings = {}
    monkeypatch.setattr(installation, "SESSION_FILE", tmp_path / "session.json")
    monkeypatch.setattr(installation.shutil, "which", lambda _: "curl")
    monkeypatch.setattr(cluster_engine, "initialise", settings.update)
    with socket.create_server(("127.0.0.1", 0)) as node:
        port = node.getsockname()[1]
        session(os.getpid())
        with cluster_engine.connect(Config(engine="cluster")):
            assert settings == dict.fromkeys(("server_address", "ds_address"), f"127.0.0.1:{port}")
        session(2**22 + 1)  # above the highest process id
        assert "not a running node" in installation.cluster_problem(None)


def test_on_a_node_an_extra_is_installed_without_the_sdk(tmp_path, monkeypatch):
    assert ".[atari]" in how_to_install("atari")
    (record := tmp_path / "openyuanrong-0.10.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: openyuanrong\nVersion: 0.10.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert re.fullmatch(r"Run `pip install 'ale-py\S+' 'opencv\S+'`.", how_to_install("atari"))
    assert all("pip install `" not in how_to_install(extra) for extra in EXTRAS)


def test_each_compose_service_has_a_default_route():
    yaml = pytest.importorskip("yaml")
    compose = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())
    networks = compose.get("networks", {})
    for name, service in compose["services"].items():
        joined = (networks.get(network) or {} for network in service.get("networks", ["default"]))
        assert "network_mode" in service or not all(
            network.get("internal") for network in joined
        ), name


def test_the_doctor_finds_two_installs_of_yr(tmp_path):
    assert installation.yr_problem() is None
    (record := tmp_path / "openyuanrong-0.10.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: openyuanrong\nVersion: 0.10.0\n")
    done = cli("doctor", env=os.environ | {"PYTHONPATH": str(tmp_path), "COLUMNS": "300"})
    assert "pip uninstall openyuanrong-sdk openyuanrong" in done.stdout
    assert "kernel cache" in done.stdout
