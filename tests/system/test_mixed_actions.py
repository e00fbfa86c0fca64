"""Actions that are a Dict or a Tuple, in every command."""

import functools
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from feature_envs import Dial, Nesting
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space, iterate
from helpers import ROOT, collect, error_of, metrics
from naive import log_prob_and_entropy

import yimpala
from yimpala.actors.playing.episodes import play
from yimpala.actors.playing.series import Series
from yimpala.policy.parts.base import unscaled
from yimpala.policy.policy import Policy
from yimpala.policy.spaces import action_layout, leaves_of
from yimpala.policy.spaces.masks import MaskFormat
from yimpala.policy.weights import PolicyWeights, Weights
from yimpala.trainer.planning.resolving import resolve

SEEDS = [s for s in range(12) if len(action_layout(Nesting(s).action_space).groups)]
SIZES = {"mode": "sync", "actors": 1, "batch_size": 512}


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_every_action_is_in_its_space_and_legal_wherever_it_is_drawn(seed):
    one = env = functools.partial(Nesting, seed, flat=seed % 4 == 0)
    if seed % 2:
        env = lambda: SyncVectorEnv([one] * 3, autoreset_mode=list(AutoresetMode)[seed % 3])  # noqa: E731
    algo = "reinforce" if seed % 3 == 0 else "impala"
    plan, params, [_, found] = collect(env, 2, algo=algo, envs_per_actor=3, action_mask=True)
    steps, groups = found.by_policy[0], action_layout(plan.task.action_space).groups
    given = steps.obs, steps.actions, steps.masks
    expected, _ = log_prob_and_entropy(plan.network, groups, params, *given)
    np.testing.assert_allclose(steps.log_probs, expected, atol=1e-4)

    stored = plan.policy(Weights((PolicyWeights(0, params, unscaled(2), 1.0),)))
    assert len(list(play(plan.task, stored, Series(6, 0, sample=True)))) == 6
    policy, single = Policy(stored.for_agent()), one()
    obs, info = single.reset(seed=0)
    mask, space = info["action_mask"], single.action_space
    action, chances = policy.act(obs, mask), policy.probabilities(obs, mask)
    batch = policy.act_many([obs] * 2, [mask] * 2)
    assert batch in batch_space(space, 2)
    np.testing.assert_allclose(
        *(spaces.flatten(space, a) for a in (action, next(iterate(batch_space(space, 2), batch)))),
        1e-5,
    )
    for part, legal in zip(leaves_of(space), single.masks, strict=True):
        own = part.of(chances)
        assert own is None if legal is None else ((np.hstack([own][0]) > 0) == legal).all()
    single.step(action)

    runtime, export = (
        pytest.importorskip("onnxruntime"),
        pytest.importorskip("yimpala.policy.export"),
    )
    session = runtime.InferenceSession(export.to_onnx(stored.for_agent()))
    feed = {"obs": obs[None], "mask": MaskFormat(*plan.task.spaces).flat(mask)[None] > 0}
    for part in leaves_of(space):
        [[exported]] = session.run([f"action/{part.key}"], feed)
        assert (exported.dtype, exported.shape) == (part.space.dtype, part.space.shape)
        np.testing.assert_allclose(exported, part.of(action), atol=1e-4)


@pytest.fixture(scope="module", params=["impala", "ppo", "reinforce"])
def dial(request, tmp_path_factory):
    options = SIZES | {
        "algo": request.param,
        "steps": 150_000,
        "replay_share": 0,
        "progress": False,
    }
    return yimpala.train(
        "feature_envs:Dial", out=tmp_path_factory.mktemp("dial") / "run", **options
    )


@pytest.mark.slow
def test_a_compiled_environment_learns_both_parts_and_logs_each_entropy(dial):
    assert dial.summary["native"]
    assert yimpala.evaluate(dial)["mean_return"] > 1.85
    first, *_, last = metrics(dial)
    assert first["entropies"]["side"] == pytest.approx(np.log(3), abs=0.05)
    assert all(last["entropies"][key] < first["entropies"][key] - 0.5 for key in ("side", "size"))
    assert sum(last["entropies"].values()) == pytest.approx(last["entropy"], abs=0.1)
    assert "Entropy of part size" in yimpala.view(dial, replay=False).html


@pytest.mark.slow
def test_it_is_recorded_and_cloned(train, tmp_path, monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "data"))
    run = train("feature_envs:Dial", steps=100_000, replay_share=0, **SIZES)
    yimpala.record(run, dataset="dial-v0", episodes=100, progress=False)
    options = {"epochs": 200, "progress": False}
    clone = yimpala.pretrain("dial-v0", "feature_envs:Dial", out=tmp_path / "clone", **options)
    assert clone.summary["mean_return"] > 1.8
    assert train(None, init=clone, steps=1).summary["updates"] == 1


@pytest.mark.slow
def test_a_clone_keeps_masks_that_had_a_structure(train, tmp_path, monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "data"))
    env = functools.partial(Nesting, SEEDS[1])
    run = train(env, action_mask=True, steps=1, actors=1)
    yimpala.record(run, env, dataset="nest-v0", episodes=9, sample=True, progress=False)
    clone = yimpala.pretrain(
        "nest-v0", env, out=tmp_path / "b", epochs=1, episodes=9, progress=False
    )
    assert "needs one" in error_of(yimpala.load(clone).act, [0, 0])


class Pair(gymnasium.Env):
    """Pays for heeding a flat mask, whose parts may be in either order."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, keys="za"):
        self.action_space = spaces.Dict([(key, spaces.Discrete(2)) for key in keys])

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, "f"), {"action_mask": [1, 0, 0, 1]}

    def step(self, action):
        legal = [action[key] for key in self.action_space] == [0, 1]
        return np.zeros(1, "f"), float(legal), True, False, {}


@pytest.mark.slow
def test_a_flat_mask_never_meets_the_parts_in_another_order(train, tmp_path, monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "data"))
    run, turned = train(Pair, action_mask=True, steps=1, actors=1), functools.partial(Pair, "az")
    assert "same order" in error_of(yimpala.evaluate, run, turned)
    assert "same order" in error_of(resolve, turned, {"init": str(run.path), "action_mask": True})
    yimpala.record(run, Pair, dataset="pair-v0", episodes=3, progress=False)
    assert "same order" in error_of(yimpala.pretrain, "pair-v0", turned, out=tmp_path / "no")
    clone = yimpala.pretrain("pair-v0", out=tmp_path / "clone", epochs=1, progress=False)
    assert yimpala.load(clone).act([0], [0, 1, 1, 0]) == {"z": 1, "a": 0}
    assert yimpala.evaluate(clone, Pair, episodes=2)["mean_return"] == 1


def test_a_batch_of_masks_may_be_given_part_by_part():
    class Twins(Pair):
        def __init__(self):
            self.action_space = spaces.Tuple([spaces.Discrete(3)] * 2)

    plan, flags = resolve(Twins, {}), np.eye(3)
    weights = PolicyWeights(0, np.zeros(plan.network.size, "f"), unscaled(1), 1.0)
    policy = Policy(plan.policy(Weights((weights,))).for_agent())
    for masks in (flags[[0, 1]], flags[[2, 0]]), [flags[[0, 2]].ravel(), tuple(flags[[1, 0]])]:
        assert np.array(policy.act_many([[0], [0]], masks)).tolist() == [[0, 1], [2, 0]]


def test_parts_of_one_name_are_refused():
    env = Pair(["a/b", "a"])
    env.action_space["a"] = spaces.Dict(b=spaces.Discrete(2))
    assert "by the name 'a/b'" in error_of(resolve, lambda: env, {})


@pytest.mark.parametrize(
    "mask", [{"sied": [1, 1, 1]}, {"side": [1, 1]}, [1, 1], ([1, 1, 1],), {"side": [0, 0, 0]}]
)
def test_a_mask_that_does_not_fit_is_refused(mask):
    plan = resolve(Dial, {})
    weights = PolicyWeights(0, np.zeros(plan.network.size, "f"), unscaled(1), 1.0)
    policy = Policy(plan.policy(Weights((weights,))).for_agent())
    assert policy.act([0], {"side": [0, 0, 1]})["side"] == 1
    assert error_of(policy.act, [0], mask).startswith("InputError")


@pytest.mark.slow
def test_sac_takes_only_boxes_and_names_an_algorithm_that_takes_more(train):
    class Boxes(Nesting):
        def __init__(self):
            self.action_space = spaces.Dict(a=spaces.Box(2, 3, (2,)), b=spaces.Box(-9, -8, ()))
            self.flat = True

    assert "Use --algo ppo" in error_of(resolve, Dial, {"algo": "sac"})
    run = train(Boxes, algo="sac", hidden=8, steps=300, actors=1)
    assert yimpala.load(run).act([0, 0], sample=True) in Boxes().action_space


@pytest.mark.slow
def test_the_worked_example_orders_the_demand_from_the_cheapest_that_is_open(tmp_path):
    command = [sys.executable, ROOT / "examples/ordering.py"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    orders = [line.split()[-4::3] for line in done.stdout.splitlines()]
    assert [supplier for _, supplier in orders] == ["1", "2"]
    assert [int(amount) for amount, _ in orders] == pytest.approx([40, 40], abs=8)
