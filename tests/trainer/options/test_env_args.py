"""An environment gets the arguments that the user gave, or they are refused."""

import collections
import decimal
import enum
import json
import tomllib

import gymnasium
import hypothesis
import numpy as np
import pytest
import tomli_w
from gymnasium import spaces
from helpers import cli_in_process
from hypothesis import strategies as st
from scoring_envs import Goal, Word, one, spell

import yimpala
from yimpala.trainer.options.checking import validate
from yimpala.trainer.options.files import options_in, to_toml

TINY = {"steps": 8, "actors": 1, "batch_size": 8, "unroll": 8}
QUIET = {"progress": False}
VALUES = st.recursive(
    st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)


def kinds(value):
    if isinstance(value, dict):
        return {key: kinds(part) for key, part in value.items()}
    return type(value), list(map(kinds, value)) if isinstance(value, list | tuple) else value


@pytest.mark.slow
@hypothesis.given(VALUES)
def test_any_value_comes_back_from_a_config_as_it_was(value):
    text = to_toml(validate({"env_args": {"x": value}, "eval_env_args": {"y": value}})).decode()
    config = validate(options_in(tomllib.loads(text), "config.toml"))
    assert kinds(config.env_args["x"]) == kinds(config.eval_env_args["y"]) == kinds(value)


@pytest.mark.parametrize(
    "value",
    [
        enum.IntEnum("Mode", "A").A,
        collections.namedtuple("Place", "x")(1),
        decimal.Decimal("0.1"),
        {1: 2},
        {"__tuple__": []},
        [None],
        {2},
        np.zeros(2),
    ],
)
def test_a_value_that_would_change_is_refused(value):
    with pytest.raises(yimpala.InputError, match="cannot be stored with the run"):
        yimpala.evaluate(one, Goal, env_args={"goal": value})


@pytest.mark.slow
def test_a_tuple_stays_one_in_every_command(tmp_path):
    typed = ("scoring_envs:Goal", "--env-arg", "goal=(2,2)", "--eval-env-arg", "goal=(2,2,2)")
    done = cli_in_process("train", *typed, "--steps", 1, "--out", run := tmp_path / "a", "--json")
    summary = json.loads(done.stdout)
    assert (summary["mean_return"], summary["last_eval"]["mean_return"]) == (2, 3)
    resumed = yimpala.resume(run, steps=summary["env_steps"] + 1, **QUIET).summary
    assert (resumed["mean_return"], resumed["changes"][0]["options"].keys() & {"env_args"}) == (
        2,
        set(),
    )
    assert yimpala.evaluate(run)["mean_return"] == 3
    assert yimpala.evaluate(run, env_args={"goal": (np.int64(1),)})["mean_return"] == 1
    for source in ({"init": run}, {"config": run / "config.toml"}):
        again = yimpala.train(out=tmp_path / next(iter(source)), **source, **TINY, **QUIET)
        assert again.summary["mean_return"] == 2


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("env", "arguments"),
    [
        ("scoring_envs:Goal", {"goal": (2, 2)}),
        ("scoring_envs:Target-v0", {"goal": (1, 1)}),
        ("scoring_envs:Target-v0", {}),
    ],
)
def test_a_dataset_keeps_a_tuple(datasets, env, arguments):
    yimpala.record(one, env, dataset="a-v0", env_args=arguments, episodes=2, **QUIET)
    assert yimpala.pretrain("a-v0", env, epochs=1, **QUIET).summary["mean_return"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("nested", [False, True])
def test_text_is_recorded_and_cloned_in_its_own_alphabet(datasets, nested):
    def make():
        space = spaces.Dict(word=spaces.Tuple([Word.observation_space]))
        wrapper = gymnasium.wrappers.TransformObservation
        return wrapper(Word(), lambda word: {"word": (word,)}, space) if nested else Word()

    rule = (lambda obs: spell(obs["word"][0])) if nested else spell
    yimpala.record(rule, make, dataset="a-v0", **QUIET)
    for env in (make, None):  # without it, the clone has the order that Minari gives
        assert yimpala.evaluate(yimpala.pretrain("a-v0", env, **QUIET), make)["mean_return"] == 1


def test_a_policy_refuses_another_alphabet(train):
    class Other(Word):
        observation_space = spaces.Text(1, charset="NSEW")

    with pytest.raises(yimpala.InputError, match="other spaces"):
        yimpala.evaluate(train(Word, **TINY), Other)


@pytest.mark.parametrize("option", [{"algo": "dqn"}, {"steps": 10}, {"init": "a"}, {"tau": 0.1}])
def test_pretrain_refuses_an_option_that_it_would_ignore(datasets, option):
    with pytest.raises(yimpala.InputError, match=f"pretrain takes no {next(iter(option))}"):
        yimpala.pretrain("a-v0", **option)


@pytest.mark.slow
def test_a_config_that_is_cut_anywhere_is_refused(train, many_evaluations):
    run = train("scoring_envs:Goal", env_args={"goal": (2, 22)}, **TINY).path
    whole = (file := run / "config.toml").read_bytes()
    for length in range(len(whole.rstrip())):
        file.write_bytes(whole[:length])
        with pytest.raises(yimpala.InputError, match=r"config\.toml"):
            yimpala.evaluate(run)
    file.write_bytes(whole[: whole.index(b"[env_args")])
    with pytest.raises(yimpala.InputError, match="cut short"):
        train(None, config=file)
    assert yimpala.runs(run.parent)[0]["status"] == "damaged"
    file.write_text(tomli_w.dumps(tomllib.loads(whole.decode())))  # as a program would edit it
    assert yimpala.evaluate(run)["mean_return"] == 2
    file.write_bytes(whole + b"lr = 0.1\n")
    with pytest.raises(yimpala.InputError, match=r"options after \[end\]"):
        yimpala.evaluate(run)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["Switches-v0", "Inheriting-v0"])
@pytest.mark.parametrize(("no", "yes"), [("FALSE", "on"), ("no", "true")])
def test_words_are_booleans_only_where_the_parameter_is_one(tmp_path, env, no, yes):
    arguments = [f"flag={no}", f"typed={yes}", "country=NO", "mode=true"]
    flags = [word for argument in arguments for word in ("--env-arg", argument)]
    done = cli_in_process(
        "train", f"faulty_envs:{env}", *flags, "--steps", 20, "--json", cwd=tmp_path
    )
    assert json.loads(done.stdout)["mean_return"] == 5 * 1111


@pytest.mark.slow
def test_init_keeps_the_arguments_that_are_not_given_again(train):
    first = train("faulty_envs:Switches-v0", env_args={"country": "NO", "bonus": 1}, steps=1)
    assert train(None, init=first, env_args={"bonus": 2}, steps=20).summary["mean_return"] == 510
