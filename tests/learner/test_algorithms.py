"""What every file in learner/algorithms/ must keep to. A new one is tested here unasked."""

import re
from pathlib import Path

import pytest
from helpers import assert_adds_up, error_of, metrics

import yimpala
from yimpala.core.options import declared
from yimpala.learner.algorithm import algorithm_named
from yimpala.learner.catalogue import check_names
from yimpala.trainer.options.config import Config, choices
from yimpala.trainer.planning.resolving import resolve

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("algo", choices("algo"))
def test_it_names_real_options(algo):
    algorithm = algorithm_named(algo)
    own = {name for name, option in declared(Config).items() if option.per_algorithm}
    assert set(algorithm.options) <= own
    assert algorithm.defaults.keys() <= Config.model_fields.keys()


def test_an_option_cannot_be_declared_twice():
    with pytest.raises(TypeError, match=r"ppo\.py declares the option ppo_clip"):
        check_names(["gamma", "ppo_clip"])


@pytest.mark.parametrize("algo", choices("algo"))
def test_a_resumed_run_equals_an_unbroken_one_and_its_policy_acts(train, algo):
    takes_boxes = error_of(resolve, "Pendulum-v1", {"algo": algo}) == "nothing"
    env = "Pendulum-v1" if takes_boxes else "CartPole-v1"
    options = {"algo": algo, "mode": "sync", "hidden": (16,), "batch_size": 200, "lr_horizon": 9999}
    options |= {"envs_per_actor": 1}
    whole, half = (train(env, steps=steps, **options) for steps in (2400, 600))
    resumed = yimpala.resume(half, steps=2400, progress=False).summary
    assert resumed["weights_sha256"] == whole.summary["weights_sha256"]
    assert resumed["gradient_steps"] > half.summary["gradient_steps"] > 0
    assert_adds_up(resumed)
    assert {*algorithm_named(algo).figures, *algorithm_named(algo).terms} <= metrics(whole)[
        -1
    ].keys()
    policy = yimpala.load(whole)
    for sample in (False, True):
        assert policy.act(policy.observation_space.sample(), sample=sample) in policy.action_space


@pytest.mark.parametrize("algo", ["dqn", "sac"])
def test_only_the_choice_of_defaults_knows_its_name(algo):
    sources = (file for init in ROOT.glob("*/__init__.py") for file in init.parent.rglob("*.py"))
    naming = [file.name for file in sources if re.search(rf"(?i)\b{algo}\b", file.read_text())]
    assert set(naming) == {f"{algo}.py", "layering.py"}


@pytest.mark.parametrize(
    "mistake",
    [{"target_weights": ()}, {"stages": algorithm_named("dqn").stages * 2}],
)
def test_a_mistake_in_its_declaration_is_refused(mistake):
    plan = resolve("CartPole-v1", {"algo": "dqn"})
    with pytest.raises(TypeError, match="Mistaken"):
        type("Mistaken", (type(plan.algorithm),), mistake)(plan.config).check_stages()
