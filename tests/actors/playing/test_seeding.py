"""Which episodes are played, for each way in which an environment draws its random numbers."""

import os
import random
import threading

import gymnasium
import hypothesis
import numpy as np
import pytest
import seeding_envs
from gymnasium import spaces
from hypothesis import strategies as st
from seeding_envs import one, zero

import yimpala
from yimpala.kernels.global_generators import entropy_from
from yimpala.policy.rules import RandomPlayer

pytestmark = pytest.mark.usefixtures("many_evaluations")
SEEDS = st.integers(0, 2**32)
REPEATING = [kind for kind in seeding_envs.ALL if kind.repeats]


def returns(kind, seed, player=zero, **arguments):
    return yimpala.evaluate(player, kind, episodes=20, seed=seed, env_args=arguments)["returns"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", seeding_envs.ALL)
@hypothesis.settings(max_examples=5)
@hypothesis.given(SEEDS, st.booleans())
def test_splits_share_no_episode(kind, seed, hidden):
    played = [returns(kind, seed, split=split, hidden=hidden) for split in seeding_envs.OFFSETS]
    assert len(set(np.ravel(played))) == 60


@pytest.mark.slow
@pytest.mark.parametrize("kind", REPEATING)
@hypothesis.settings(max_examples=5)
@hypothesis.given(SEEDS)
def test_a_seed_gives_the_same_episodes_whoever_plays(kind, seed):
    first = returns(kind, seed)
    assert first == returns(kind, seed) == returns(kind, seed, one)
    assert not set(first[1:]) & set(returns(kind, seed + 1))


@pytest.mark.parametrize("kind", [seeding_envs.InTurn, seeding_envs.InTurnAndFresh])
def test_scenarios_come_in_turn(kind):
    assert list(map(int, returns(kind, 0))) == [*range(10)] * 2


@pytest.mark.slow
@pytest.mark.parametrize("hidden", [False, True])
def test_a_player_is_seldom_called_different_from_itself(hidden, monkeypatch):
    monkeypatch.setattr(seeding_envs.OutsideNoise, "noise", np.random.default_rng(0))
    for kind in seeding_envs.ALL:
        seeds, alarms = range(3 if kind.repeats else 60), 0
        for seed in seeds:
            how = {"episodes": 20, "seed": seed, "env_args": {"hidden": hidden}}
            found = yimpala.evaluate(zero, kind, baseline=zero, **how)["baseline"]
            assert found["same_episodes"] == kind.repeats, kind
            alarms += not found["low"] <= 0 <= found["high"]
        # Under pure noise the interval is exact, so 6 of 60 is within chance of its 5%.
        assert alarms <= (6 if kind is seeding_envs.OutsideNoise else 0.05 * len(seeds)), kind


@pytest.mark.slow
def test_a_drift_in_rare_rewards_is_no_difference(monkeypatch):
    alarms = 0
    for seed in range(60):
        monkeypatch.setattr(seeding_envs.Outage, "days", 0)
        how = {"seed": seed, "env_args": {"hidden": True}}
        found = yimpala.evaluate(zero, seeding_envs.Outage, baseline=zero, **how)["baseline"]
        alarms += found["low"] is not None and not found["low"] <= 0 <= found["high"]
    assert alarms <= 3


def test_each_player_keeps_the_stock_that_it_has_ordered():
    found = yimpala.evaluate(one, seeding_envs.Shop, baseline=zero)["baseline"]
    assert (found["same_episodes"], found["difference"]) == (None, pytest.approx(1.97))


@pytest.mark.parametrize("kind", seeding_envs.ALL)
def test_a_real_edge_is_found_despite_any_drift(kind):
    found = yimpala.evaluate(one, kind, baseline=zero, env_args={"edge": 1.0})["baseline"]
    assert 0.5 < found["low"] <= found["high"] < 1.5
    assert found["own_return"] - found["mean_return"] == pytest.approx(found["difference"])


@pytest.mark.slow
def test_a_policy_takes_turns_as_it_acts_alone(train):
    run = train(seeding_envs.SeedOffset, env_args={"edge": 5.0}, steps=6000, mode="sync", actors=1)
    found = yimpala.evaluate(run, seeding_envs.OutsideNoise, baseline=zero)["baseline"]
    assert (found["same_episodes"], found["difference"]) == (False, pytest.approx(5, abs=0.6))


def test_the_luck_of_a_vector_is_not_called_the_same():
    def vector():
        return gymnasium.vector.SyncVectorEnv([lambda: seeding_envs.SeedOffset(edge=1.0)] * 3)

    found = yimpala.evaluate(one, vector, baseline=zero)["baseline"]
    assert (found["same_episodes"], found["episodes"]) == (None, 100)
    assert found["difference"] == pytest.approx(1, abs=0.15)


def test_two_generators_that_were_alike_stay_alike():
    class Shadowed(seeding_envs.Draw):
        def start(self, seed):
            if seed is not None:
                self.own, self.shadow = np.random.default_rng(seed), np.random.default_rng(seed)

        def draw(self):
            return self.own.random() - self.shadow.random()

    assert returns(Shadowed, 0) == [0] * 20


@pytest.mark.parametrize("kind", REPEATING)
def test_record_stores_the_episodes_that_eval_plays(kind, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    yimpala.record(zero, kind, dataset="a-v0", episodes=20, seed=3, progress=False)
    assert [episode.rewards[0] for episode in minari.load_dataset("a-v0")] == returns(kind, 3)


def test_only_its_own_thread_and_process_get_the_seeded_entropy():
    def draw():
        return np.random.default_rng().random(), random.Random().random()

    def drawn_here_and_elsewhere():
        with entropy_from(random.Random(0)):
            others, (reader, writer) = [], os.pipe()
            (thread := threading.Thread(target=lambda: others.append(draw()))).start()
            thread.join()
            if not (child := os.fork()):
                os.write(writer, repr(draw()).encode())
                os._exit(0)
            os.waitpid(child, 0)
            others.append(os.read(reader, 100))
            os.close(reader), os.close(writer)
            return [draw(), *others]

    pairs = zip(drawn_here_and_elsewhere(), drawn_here_and_elsewhere(), strict=True)
    assert [first == second for first, second in pairs] == [True, False, False]
    assert draw() != draw()


def draws(space, count=6000):
    player = RandomPlayer((spaces.Discrete(1), space), np.random.default_rng(0))
    actions = [player.act(0, None, None) for _ in range(count)]
    assert all(map(space.contains, actions))
    return actions


def test_random_is_uniform_on_an_integer_box():
    mixed = spaces.Tuple([spaces.Box(-1, 1, (1,), np.int32), spaces.Discrete(3, start=5)])
    for part in np.array([(number[0], choice) for number, choice in draws(mixed)]).T:
        assert np.bincount(part - part.min()) / len(part) == pytest.approx([1 / 3] * 3, abs=0.025)


def test_random_draws_from_an_open_box_as_gymnasium_does():
    low, high = np.float32([0, -np.inf, -np.inf, 2]), np.float32([np.inf, 3, np.inf, 4])
    actions = np.array(draws(spaces.Box(low, high)))
    assert actions.mean(0) == pytest.approx([1, 2, 0, 3], abs=0.05)
    assert actions.std(0) == pytest.approx([1, 1, 1, 3**-0.5], abs=0.05)
