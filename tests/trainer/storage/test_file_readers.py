"""Whatever a reader is given, it ends in the right value or an InputError."""

import contextlib
import hashlib
import tomllib
import tracemalloc

import msgspec
import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import yimpala
from yimpala import InputError
from yimpala.core.codec import WIRE_FORMAT, decode, encode
from yimpala.core.files import MAX_RECORD_BYTES, load_record, record_bytes
from yimpala.core.formats import Format
from yimpala.replay.columns import CUT
from yimpala.replay.trajectory import Trajectory
from yimpala.trainer.options.checking import validate
from yimpala.trainer.options.config import Config
from yimpala.trainer.options.files import options_in, read_options, to_toml
from yimpala.trainer.planning import presets
from yimpala.trainer.planning.resolving import resolve
from yimpala.trainer.storage.checkpoint import Checkpoint
from yimpala.trainer.storage.migrations import CHECKPOINT_FORMAT

EDITS = st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=6), st.integers(0, 6)), max_size=3)


def edited(data, edits):
    for where, new, removed in edits:
        at = int(where * len(data))
        data = data[:at] + new + data[at + removed :]
    return data


@contextlib.contextmanager
def cleanly():
    tracemalloc.start()
    try:
        with contextlib.suppress(InputError):
            yield
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("readers") / "run"
    options = {"hidden": 1, "batch_size": 2, "unroll": 1, "actors": 1}
    return yimpala.train("CartPole-v1", steps=4, out=out, progress=False, **options).path


@settings(max_examples=500)
@given(st.integers(1, 6), EDITS)
def test_trajectory_reader(n, edits):
    steps = naive.random_steps(np.random.default_rng(n), n)
    data = encode(Trajectory({0: steps}, np.ones((1, 2)), None))
    assert encode(Trajectory.decoded(data)) == data
    with cleanly(), contextlib.suppress(ValueError):
        read = Trajectory.decoded(edited(data, edits)).by_policy[0]
        assert len(read.obs) == len(read.actions) == len(read.rewards) == len(read.ends)
        assert read.final_obs.shape == (np.sum(read.ends == CUT), read.obs.shape[1])


def test_a_trajectory_whose_arrays_do_not_fit_is_refused():
    steps = naive.random_steps(np.random.default_rng(0), 5)
    short = msgspec.structs.replace(steps, obs=steps.obs[:4])
    with pytest.raises(ValueError, match="obs do not fit"):
        Trajectory.decoded(encode(Trajectory({0: short}, np.ones((1, 2)), None)))


@settings(max_examples=300)
@given(EDITS)
def test_checkpoint_reader_notices_any_change(run, edits):
    file, copy = max((run / "checkpoints").iterdir()), run / "copy"
    copy.write_bytes(edited(file.read_bytes(), edits))
    with cleanly():
        assert encode(load_record(copy, Checkpoint, CHECKPOINT_FORMAT)) == encode(
            load_record(file, Checkpoint, CHECKPOINT_FORMAT)
        )


@settings(max_examples=500)
@given(EDITS)
def test_checkpoint_reader_survives_nonsense_with_a_valid_checksum(run, edits):
    _, message = msgspec.msgpack.decode(max((run / "checkpoints").iterdir()).read_bytes())
    message, copy = edited(message, edits), run / "copy"
    copy.write_bytes(msgspec.msgpack.encode((hashlib.sha256(message).digest(), message)))
    with cleanly():
        read = load_record(copy, Checkpoint, CHECKPOINT_FORMAT)
        assert read.learner.adam.shape == (2, read.policy.network.size)


@settings(max_examples=300)
@given(EDITS)
def test_config_reader(run, edits):
    copy = run / "copy.toml"
    copy.write_bytes(edited((run / "config.toml").read_bytes(), edits))
    with cleanly():
        config = validate(read_options(copy))
        copy.write_bytes(to_toml(config))
        assert validate(read_options(copy)) == config


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text("01e9_.-, nif")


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
    assert [plan.config.envs_per_actor for plan in plans] == [1024, 16]


def test_only_the_given_stops_apply():
    stops = [
        (config.steps, config.seconds, config.target_return)
        for config in (resolve("CartPole-v1", given).config for given in ({}, {"seconds": 3}))
    ]
    assert stops == [(1_000_000, None, 475), (None, 3, None)]


@pytest.mark.parametrize("algo", [None, "impala", "reinforce", "ppo"])
@pytest.mark.parametrize("name", presets.names())
def test_presets_are_valid(name, algo):
    options, _, cpu_cnn = presets.Layers(
        name, None, ["_default", "_continuous", "_images"], True
    ).options(algo)
    options |= presets.shaping(name, None) | ({"algo": algo} if algo else {})
    options.update(cpu_cnn)
    assert algo in (None, validate(options).algo)


def test_newer_and_oversized_files_are_refused_by_name(tmp_path):
    file, message = tmp_path / "policy.msgpack", msgspec.msgpack.encode((99, {}))
    file.write_bytes(msgspec.msgpack.encode((hashlib.sha256(message).digest(), message)))
    with pytest.raises(InputError, match=r"policy\.msgpack has format 99"):
        yimpala.load(tmp_path)
    with file.open("wb") as sparse:
        sparse.truncate(MAX_RECORD_BYTES + 1)
    with pytest.raises(InputError, match=r"policy\.msgpack is too large"):
        yimpala.load(tmp_path)


def test_migrations_run_in_order_from_the_files_version(tmp_path):
    first, file = Format(), tmp_path / "file"
    third = Format(lambda old: {"b": old["a"] + 1}, lambda old: {"c": old["b"] * 2})
    file.write_bytes(record_bytes({"a": 1}, first))
    assert load_record(file, dict, third) == {"c": 4}
    assert third.read({"format": 2, "b": 5}, "text") == {"format": 3, "c": 10}
    file.write_bytes(record_bytes({"c": 1}, third))
    with pytest.raises(InputError, match="has format 3"):
        load_record(file, dict, first)


def test_a_message_of_another_release_is_named():
    with pytest.raises(InputError, match="one version on all nodes"):
        decode(encode({}, WIRE_FORMAT + 1), dict)
