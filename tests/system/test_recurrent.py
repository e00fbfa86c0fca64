import functools

import gymnasium
import naive
import numpy as np
import pytest
import toy_envs
from fake_cluster import cluster_rules
from feature_envs import Cue, Doors
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation
from helpers import LITTLE_REPLAY, collect, error_of, metrics
from scipy import special

import yimpala
from yimpala.policy.model import Model
from yimpala.policy.parts.base import unscaled
from yimpala.policy.spaces import action_layout
from yimpala.replay.columns import CUT, GOES_ON, first_rows

CUE = "feature_envs:Cue-v0"


def counter(terminated):
    return TransformObservation(toy_envs.Counter(terminated, not terminated), np.copy, None)


def vector(mode):
    return lambda: SyncVectorEnv([functools.partial(counter, False)] * 2, autoreset_mode=mode)


@pytest.mark.parametrize("env", [lambda: counter(True), *map(vector, AutoresetMode)])
def test_the_state_is_cleared_by_an_episodes_end_and_carried_over_an_unrolls(env):
    plan, params, trajectories = collect(env, 4, recurrent=5, envs_per_actor=2, unroll=7)
    net, by_step = plan.network, [np.zeros((1, 5))]  # it observes its step count
    for step in range(3):
        by_step.append(naive.gru_step(net, params, [[step]], by_step[-1])[1])
    for steps in (trajectory.by_policy[0] for trajectory in trajectories):
        for states, obs in (
            (steps.states, steps.obs[first_rows(steps.ends)]),
            (steps.final_states, steps.final_obs),
        ):
            np.testing.assert_allclose(states, np.vstack(by_step)[obs[:, 0].astype(int)], atol=1e-5)
    assert trajectories[1].by_policy[0].states.any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("Pendulum-v1", {"envs_per_actor": 200, "unroll": 3}),
        ("CartPole-v1", {"env_args": {"max_episode_steps": 9}}),
        (functools.partial(Doors, "obs", True), {"action_mask": True}),
    ],
)
def test_the_learner_can_repeat_what_the_actor_computed(env, options):
    plan, params, trajectories = collect(env, 2, recurrent=6, **options)
    steps, groups = trajectories[1].by_policy[0], action_layout(plan.task.action_space).groups
    for part in (steps, steps.tail(len(steps) // 2 + 1), steps.tail(1)):
        part.check()
        plain, rest, obs = naive.without_memory(plan.network, params, part)
        found, _ = naive.log_prob_and_entropy(plain, groups, rest, obs, part.actions, part.masks)
        np.testing.assert_allclose(part.log_probs, found, atol=1e-4)
    assert {GOES_ON, CUT} <= set(steps.ends)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["impala", "ppo"])
def test_a_cue_is_held_for_twenty_steps_and_only_with_memory(train, algo, tmp_path):
    options = {"algo": algo, "mode": "sync", "steps": 150_000, "lr_horizon": 150_000}
    options |= LITTLE_REPLAY if algo == "impala" else {}
    assert train(CUE, **options).summary["mean_return"] < 0.65
    result = train(CUE, recurrent=32, **options)
    assert result.summary["mean_return"] > 0.95
    assert yimpala.evaluate(result, envs=7)["mean_return"] == 1
    assert yimpala.evaluate(result, lambda: gymnasium.make_vec(CUE, 3))["mean_return"] == 1

    policy, env, seen = yimpala.load(result), Cue(), []
    for stateless in (policy.act, policy.value, policy.probabilities, policy.act_many):
        assert "policy.episode()" in error_of(stateless, np.zeros((1, 2)))
    for seed in range(4):
        agent, obs = policy.episode(), env.reset(seed=seed)[0]
        for _ in range(22):
            seen.append((obs, agent.value(obs), agent.act(obs)))
            obs, reward, *_ = env.step(seen[-1][2])
        assert reward == 1

    runtime, state = pytest.importorskip("onnxruntime"), np.zeros((1, 32), "f")
    yimpala.export(result, onnx=tmp_path / "a.onnx")
    session = runtime.InferenceSession(tmp_path / "a.onnx")
    for obs, *expected in seen[:22]:
        outputs = ["value", "action", "next_state"]
        *found, state = session.run(outputs, {"obs": obs[None], "state": state})
        assert np.ravel(found) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["impala", "ppo", "reinforce"])
def test_sync_is_exact_across_threads_a_resume_and_engines(train, algo, monkeypatch):
    options = {"algo": algo, "mode": "sync", "recurrent": 8, "batch_size": 2048}
    whole = train(steps=16_000, learner_threads=1, **options).summary["weights_sha256"]
    half = train(steps=8000, learner_threads=8, **options)
    with cluster_rules(monkeypatch):
        resumed = yimpala.resume(half, steps=16_000, engine="cluster", progress=False)
    assert resumed.summary["weights_sha256"] == whole


@pytest.mark.slow
def test_init_and_replay_and_the_report_keep_the_memory(train):
    first = train(recurrent=8, mode="pipelined", replay_share=0.3, steps=30_000)
    assert first.summary["replay"]["samples"] == pytest.approx(
        first.summary["env_steps"] * 3 / 7, rel=0.2
    )
    second = train(init=first, algo="reinforce", steps=1, lr=1e-12)
    chances = (yimpala.load(run).episode().probabilities([0.0] * 4) for run in (first, second))
    np.testing.assert_allclose(*chances, atol=0.02)
    assert '"cartpole": [[' in yimpala.view(first).html


def test_memory_follows_a_cnn():
    pytest.importorskip("torch")
    plan, params, [found] = collect("toy_envs:Corner-v0", recurrent=8, envs_per_actor=2, unroll=4)
    backend, states = Model(plan.network), np.zeros((8, 8), "f")
    backend.bind(params, unscaled(240))
    logs = special.log_softmax(backend.outputs(found.by_policy[0].obs, states)[:2], axis=0)
    chosen = logs[found.by_policy[0].actions[:, 0].astype(int), range(8)]
    np.testing.assert_allclose(found.by_policy[0].log_probs, chosen, atol=1e-4)


@pytest.mark.slow
def test_a_users_model_trains_before_the_memory(train):
    pytest.importorskip("torch")
    options = {"model": "pinned:Model", "mode": "sync", "actors": 1, "minibatches": 1, "lr": 1e-9}
    options["replay_share"] = 0
    result = train(CUE, recurrent=8, steps=8192, normalize_obs=False, rho_clip=9, **options)
    # In the second batch, which starts inside episodes, the learner finds what the actor did.
    assert metrics(result)[-1]["mean_rho"] == pytest.approx(1, abs=1e-5)


def test_any_policy_has_an_episode_agent(train):
    policy, obs = yimpala.load(train(steps=1)), [0.1] * 4
    assert (policy.episode().act(obs), policy.episode().value(obs)) == (
        policy.act(obs),
        policy.value(obs),
    )
