"""Options from flags, files and presets."""

import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yimpala import InputError
from yimpala.trainer.options.checking import validate
from yimpala.trainer.options.config import Config
from yimpala.trainer.options.files import options_in, to_toml
from yimpala.trainer.planning.defaults import presets
from yimpala.trainer.planning.defaults.tables import settings_in, values_of
from yimpala.trainer.planning.resolving import resolve

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text("01e9_.-, nif")


@pytest.mark.slow
@settings(max_examples=600)
@given(st.sampled_from(sorted(Config.model_fields)), SCALARS | st.lists(SCALARS, max_size=2))
def test_any_value_is_taken_or_refused_by_name(name, value):
    try:
        config = validate({name: value})
    except InputError as error:
        assert name in str(error)  # noqa: PT017
    else:  # what is taken is stored, and is the same when it is read again
        assert validate(options_in(tomllib.loads(to_toml(config).decode()), "")) == config


@pytest.mark.parametrize("count", ["1e6", "1_000_000", '"1e6"', "1000000.0", '" 1_000_000"'])
def test_a_file_as_people_write_it(tmp_path, count):
    file = tmp_path / "c.toml"
    file.write_bytes(
        f'\ufeff# é\r\nsteps = {count}\r\nenvs-per-actor = 3\r\nhidden = "8, 8"'.encode()
    )
    config = resolve("CartPole-v1", {}, file=file).config
    assert (config.steps, config.envs_per_actor, config.hidden) == (1_000_000, 3, (8, 8))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"gama = 0.9", "Did you mean 'gamma'"),
        (b"gamma = 2", "gamma 2: it should be less than or equal to 1"),
        (b"steps = 1.5", "steps 1.5"),
        (b"actors = true", "actors True"),
        (b"[train]\nlr = 1", r"table \[train\]"),
        (b"lr = 0,01", "line 1"),
        (b"batch_size = 1\nbatch-size = 2", "twice"),
        (b"format = 99", "Upgrade"),
        ("lr = 1".encode("utf-16"), "UTF-8"),
        (b"#" * 2**21, "too large"),
        (b"batch_size = 1e12", "GB of memory"),
        (b"queue_size = 1e12", "Lower queue_size"),
        (b"hidden = [1e6, 1e6]", "too large"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "c.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        resolve("CartPole-v1", {}, file=tmp_path / "c.toml")


def test_defaults_then_preset_then_file_then_flags(tmp_path):
    (tmp_path / "c.toml").write_text("lr = 0.5\nunroll = 8")
    config = resolve("CartPole-v1", {"unroll": 4}, "throughput", tmp_path / "c.toml").config
    assert (config.gamma, config.critic, config.lr, config.unroll) == (0.99, "shared", 0.5, 4)


def test_a_simulator_gets_fewer_lanes_than_a_compiled_environment():
    plans = (
        resolve("CartPole-v1", {"native": n, "actors": 2}, "throughput") for n in (True, False)
    )
    assert [plan.config.envs_per_actor for plan in plans] == [256, 16]


def test_only_the_given_stops_apply():
    stops = [
        (config.steps, config.seconds, config.target_return)
        for config in (resolve("CartPole-v1", given).config for given in ({}, {"seconds": 3}))
    ]
    assert stops == [(1_000_000, None, 475), (None, 3, None)]


@pytest.mark.parametrize("algo", [None, "impala", "reinforce", "ppo"])
@pytest.mark.parametrize("name", presets.names())
def test_presets_are_valid(name, algo):
    table, switches = presets.preset_table(name), {"compiled": True, "recurrent": 8}
    options = values_of(settings_in(table, name, algo or table.get("algo", ""), switches))
    options |= options.pop("cpu_cnn", {}) | ({"algo": algo} if algo else {})
    assert algo in (None, validate(options).algo)
