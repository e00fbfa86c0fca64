import functools

import gymnasium
import naive
import numpy as np
import pytest
import toy_envs
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation
from helpers import collect

from yimpala.policy.spaces import action_layout
from yimpala.replay.columns import CUT, GOES_ON, TERMINATED


def next_obs(steps):
    following = np.roll(steps.obs, -1, axis=0)
    following[steps.ends == CUT] = steps.final_obs
    return following


@pytest.mark.parametrize("algo", ["impala", "reinforce"])
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize("ending", [(False, True), (True, False), (True, True)])
def test_no_transition_crosses_an_episode(ending, mode, algo):
    one = functools.partial(toy_envs.Counter, *ending)
    if mode is AutoresetMode.SAME_STEP:  # Gymnasium's own final_obs would be overwritten
        one = functools.partial(lambda make: TransformObservation(make(), np.copy, None), one)
    env = one if mode is None else lambda: SyncVectorEnv([one] * 3, autoreset_mode=mode)
    _, _, trajectories = collect(env, 4, algo=algo, envs_per_actor=3, unroll=7)
    for trajectory in trajectories:
        steps = trajectory.by_policy[0]
        count, going = steps.obs[:, 0], steps.ends != TERMINATED
        assert len(steps) == (21 if algo == "impala" else 9)
        assert set(count) == {0, 1, 2}
        np.testing.assert_array_equal(steps.rewards, count + 1)
        np.testing.assert_array_equal(next_obs(steps)[going, 0], count[going] + 1)
        assert set(steps.ends[count == 2]) == {TERMINATED if ending[0] else CUT}
        assert set(map(tuple, trajectory.episodes[:, :2])) == {(6, 3)}


@pytest.mark.parametrize(
    "env",
    [
        "CartPole-v1",
        lambda: gymnasium.make_vec("CartPole-v1", 8),
        lambda: gymnasium.make_vec("CartPole-v1", 8, "sync"),
    ],
)
@pytest.mark.parametrize("algo", ["impala", "reinforce"])
def test_recorded_steps_obey_gymnasiums_physics(env, algo):
    _, _, trajectories = collect(env, 3, algo=algo, envs_per_actor=8)
    stock = gymnasium.make("CartPole-v1").unwrapped
    for steps in (trajectory.by_policy[0] for trajectory in trajectories):
        for obs, action, end, after in zip(
            steps.obs, steps.actions, steps.ends, next_obs(steps), strict=True
        ):
            stock.reset()
            stock.state = obs.astype(float)
            expected, _, terminated, _, _ = stock.step(int(action[0]))
            assert terminated == (end == TERMINATED)
            assert terminated or np.allclose(after, expected, atol=1e-5)
        if algo == "reinforce":
            assert steps.ends[steps.ends != GOES_ON].tolist() == [TERMINATED] * 8


@pytest.mark.parametrize("env", ["Acrobot-v1", "Pendulum-v1"])
def test_log_probabilities_are_those_of_the_unclipped_actions(env):
    plan, params, [trajectory] = collect(env, envs_per_actor=300, unroll=2)
    steps, groups = trajectory.by_policy[0], action_layout(plan.task.action_space).groups
    net = plan.network
    expected, _ = naive.log_prob_and_entropy(net, groups, params, steps.obs, steps.actions)
    np.testing.assert_allclose(steps.log_probs, expected, atol=1e-4)
    assert abs(steps.actions).max() > 1


def test_an_endless_episode_is_cut_at_the_cap():
    _, _, [trajectory] = collect(
        toy_envs.OneState, algo="reinforce", episode_cap=4, envs_per_actor=2
    )
    assert trajectory.by_policy[0].ends.tolist() == [GOES_ON, GOES_ON, GOES_ON, CUT] * 2
    assert len(trajectory.episodes) == 0
