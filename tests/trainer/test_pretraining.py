"""Recording, cloning, and going on from a saved policy."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import cli_in_process, metrics
from toy_envs import Faulty, Match

import yimpala
from yimpala.trainer.pretraining import pretrain

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    return tmp_path / "datasets"


def collect(name, env, expert, episodes, **metadata):
    """Through Minari's own collector."""
    pytest.importorskip("jax")
    collector = minari.DataCollector(env)
    for seed in range(episodes):
        obs, done = collector.reset(seed=seed)[0], False
        while not done:
            obs, _, *ends, _ = collector.step(expert(obs))
            done = any(ends)
    collector.create_dataset(name, **metadata)


@pytest.mark.slow
def test_minari_loads_and_replays_what_was_recorded(train, datasets):
    run = train(steps=1, actors=1, wrappers=["TimeAwareObservation"], frame_stack=2)
    done = cli_in_process("record", run.path, "--dataset", "pole/a-v0", "--episodes", 3, "--json")
    told, dataset = json.loads(done.stdout), minari.load_dataset("pole/a-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (3, told["steps"])
    env, policy = dataset.recover_environment(), yimpala.load(run)
    for episode, about in zip(dataset, dataset.storage.get_episode_metadata(range(3)), strict=True):
        seen = [env.reset(seed=int(about["seed"]))[0], *(env.step(a)[0] for a in episode.actions)]
        np.testing.assert_array_equal(episode.observations, seen)
        assert episode.actions.tolist() == list(map(policy.act, seen[:-1]))
        assert episode.terminations.nonzero()[0].tolist() == [len(episode) - 1]

    done = cli_in_process("pretrain", "pole/a-v0", "--epochs", 2, "--json", cwd=datasets)
    assert json.loads(done.stdout)["mean_return"] > 0, done.stderr
    with pytest.raises(yimpala.InputError, match="already exists"):
        yimpala.record(run, dataset="pole/a-v0")
    assert minari.load_dataset("pole/a-v0").total_episodes == 3


@pytest.mark.slow
def test_a_clone_is_scored_and_training_goes_on_from_it(train, tmp_path):
    def balance(obs):
        return int(obs @ [0.1, 0.5, 5, 1] > 0)

    env = gymnasium.make("CartPole-v1", max_episode_steps=200)
    collect("pole-v0", env, balance, 20, ref_min_score=100, ref_max_score=300)
    clone = yimpala.pretrain("pole-v0", out=tmp_path / "clone", episodes=10, progress=False)
    figures = [clone.summary[key] for key in ("dataset_return", "mean_return", "normalized_score")]
    assert figures == [200, 200, 50]
    assert yimpala.evaluate(clone, episodes=5)["mean_return"] == 200
    assert yimpala.load(clone).value([0, 0, 0, 0]) == pytest.approx(100, rel=0.2)
    going_on = train(None, init=clone, mode="sync", steps=20_000)
    assert min(row["mean_return"] or 200 for row in metrics(going_on.path)) > 180
    with pytest.raises(yimpala.InputError, match="train --init"):
        yimpala.resume(clone)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "actions"),
    [
        (spaces.Box(2, 10, (2,)), np.float32([[3, 9], [8, 4]])),
        (spaces.Discrete(3, start=-1), [1, -1]),
    ],
)
def test_other_spaces_are_cloned_with_no_environment(tmp_path, capfd, space, actions):
    seen = spaces.Dict(a=spaces.Discrete(3), b=spaces.Tuple([spaces.Box(0, 900, (2,))]))
    observations = [{"a": n, "b": (np.float32([800 + n, 5]),)} for n in range(2)]
    env = Match(seen, observations, space, actions)
    collect("match-v0", env, lambda obs: actions[obs["a"]], 50)
    clone = yimpala.pretrain("match-v0", out=tmp_path / "clone", epochs=100, progress=False)
    assert clone.summary["mean_return"] is None
    assert "will not be scored" in capfd.readouterr().err
    np.testing.assert_allclose(list(map(yimpala.load(clone).act, observations)), actions, atol=0.2)


@pytest.mark.slow
def test_an_off_policy_algorithm_learns_from_a_datasets_transitions(tmp_path):
    """The recorded actions are random, so only their rewards tell which is right."""

    def match():
        return Match(spaces.Discrete(2), [0, 1], spaces.Discrete(3), [2, 0])

    rng = np.random.default_rng(0)
    collect("random-v0", match(), lambda _: rng.integers(3), 300)
    options = {"hidden": [16], "epochs": 3, "sample_size": 32}
    summary = pretrain("random-v0", tmp_path / "run", match, 20, options, False, False, algo="dqn")
    assert summary.dataset_return < 0.5
    assert summary.mean_return == 1


@pytest.mark.slow
def test_a_dicts_parts_are_matched_by_key_and_other_spaces_are_refused(tmp_path):
    def match(keys="za", reach=1):
        seen = spaces.Dict([(key, spaces.Box(-1, 1, (1,))) for key in keys])
        observations = [{"z": np.float32([x]), "a": np.float32([-x])} for x in (-1, 1)]
        return Match(seen, observations, spaces.Box(-reach, reach, (1,)), np.float32([[-1], [1]]))

    collect("keys-v0", match(), lambda obs: obs["z"], 50)
    clone = yimpala.pretrain("keys-v0", env=match, out=tmp_path / "a", epochs=100, progress=False)
    assert list(yimpala.load(clone).observation_space) == ["z", "a"]
    assert yimpala.load(clone).act({"z": [1], "a": [-1]}) == pytest.approx([1], abs=0.2)
    assert yimpala.evaluate(clone, env=lambda: match("az"), episodes=9)["mean_return"] > 0.9
    with pytest.raises(yimpala.InputError, match="it acts in Box"):
        yimpala.pretrain("keys-v0", env=lambda: match(reach=5), out=tmp_path / "b")


@pytest.mark.slow
def test_a_dataset_cannot_have_a_module_imported(train, datasets, tmp_path, monkeypatch):
    yimpala.record(train(steps=1), dataset="pole-v0", episodes=2, progress=False)
    file = datasets / "pole-v0/data/metadata.json"
    file.write_text(file.read_text().replace("CartPole-v1", "marker:CartPole-v1"))
    (tmp_path / "marker.py").write_text("open('imported', 'w').close()")
    monkeypatch.chdir(tmp_path)
    clone = yimpala.pretrain("pole-v0", out="clone", epochs=1, progress=False)
    with pytest.raises(yimpala.InputError, match="No environment is named"):
        yimpala.evaluate(clone)
    assert not (tmp_path / "imported").exists()


@pytest.mark.slow
def test_a_recording_that_fails_leaves_no_dataset(train, datasets):
    with pytest.raises(Exception, match="simulator"):
        yimpala.record(train(steps=1), lambda: Faulty("raise"), dataset="half-v0", progress=False)
    assert list(datasets.iterdir()) == []


def test_bad_datasets_are_named(train, datasets):
    import h5py

    yimpala.record(train(steps=1), dataset="pole-v0", episodes=2, progress=False)
    file = datasets / "pole-v0/data/main_data.hdf5"
    with h5py.File(file, "a") as data:
        data["episode_1/actions"][0] = 7
    for name, message in (
        ("pole", "Bad dataset id"),
        ("pol-v0", "Did you mean 'pole-v0'"),
        ("pole-v0", "episode 1 has an action outside"),
    ):
        with pytest.raises(yimpala.InputError, match=message):
            yimpala.pretrain(name, out=datasets / "out")
    file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(yimpala.InputError, match="Cannot read the dataset pole-v0"):
        yimpala.pretrain("pole-v0", out=datasets / "out")
    assert not (datasets / "out").exists()
