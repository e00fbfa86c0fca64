import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from yimpala.actors.envs.compiled.equivalents import compiled_equivalent
from yimpala.trainer.planning.resolving import resolve

IDS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"]


@pytest.mark.parametrize("env_id", IDS)
def test_twin_matches_gymnasium_step_for_step(env_id):
    stock = gymnasium.make(env_id).unwrapped
    twin, rng = compiled_equivalent(stock), np.random.default_rng(0)
    stock.action_space.seed(0)
    terminations = 0
    for seed in range(12):
        obs = stock.reset(seed=seed)[0]
        np.testing.assert_allclose(twin.reset(seed=seed)[0], obs, atol=1e-7)
        for _ in range(400):
            # Mostly pushing along the motion, to reach the goals, walls and speed limits.
            action = stock.action_space.sample()
            if rng.random() < 0.8:
                forward = obs[-1] > 0
                last = getattr(stock.action_space, "n", None)
                action = (last - 1) * forward if last else abs(action) * (1 if forward else -1)
            twin.state[:] = stock.state  # chaos would blow up rounding, so each step starts level
            obs, reward, terminated, _, _ = stock.step(action)
            ours = twin.step(action)
            np.testing.assert_allclose(ours[0], obs, rtol=1e-6, atol=1e-6)
            assert ours[1:3] == (pytest.approx(reward, abs=1e-6), terminated)
            if terminated:
                terminations += 1
                break
    assert terminations or env_id == "Pendulum-v1"


def heavier():
    env = gymnasium.make("CartPole-v1")
    env.unwrapped.gravity = 20
    return env


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("CartPole-v1", {"native": False}),
        ("CartPole-v1", {"env_args": {"sutton_barto_reward": True}}),
        ("Pendulum-v1", {"env_args": {"g": 3.0}}),
        ("CartPole-v1", {"wrappers": ["ClipReward(0, 0.5)"]}),
        ("CartPole-v1", {"frame_stack": 2}),
        (heavier, {}),
    ],
)
def test_a_changed_task_is_translated_and_not_replaced(env, options):
    task = resolve(env, options).task
    assert task.compiled is None
    assert bool(task.translation) == options.get("native", True)


def test_a_re_registered_id_is_not_replaced(monkeypatch):
    class Windy(CartPoleEnv):
        def step(self, action):
            return super().step(1)

    spec = dataclasses.replace(gymnasium.spec("CartPole-v1"), entry_point=Windy)
    monkeypatch.setitem(gymnasium.registry, "CartPole-v1", spec)
    task = resolve("CartPole-v1", {}).task
    assert (task.id, task.compiled) == ("CartPole-v1", None)


def test_a_patched_class_is_not_replaced(monkeypatch):
    step = CartPoleEnv.step
    monkeypatch.setattr(CartPoleEnv, "step", lambda env, action: step(env, 1 - action))
    assert resolve("CartPole-v1", {}).task.compiled is None


def test_the_twin_keeps_a_changed_time_limit(train):
    summary = train(env_args={"max_episode_steps": 5}, steps=5000).summary
    assert summary["native"]
    assert summary["mean_return"] == 5
