"""Whatever a reader is given, it ends in the right value or an InputError."""

import contextlib
import hashlib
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
from yimpala.trainer.options.files import read_options, to_toml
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


@pytest.mark.slow
@settings(max_examples=500)
@given(EDITS)
def test_checkpoint_reader_survives_nonsense_with_a_valid_checksum(run, edits):
    _, message = msgspec.msgpack.decode(max((run / "checkpoints").iterdir()).read_bytes())
    message, copy = edited(message, edits), run / "copy"
    copy.write_bytes(msgspec.msgpack.encode((hashlib.sha256(message).digest(), message)))
    with cleanly():
        read = load_record(copy, Checkpoint, CHECKPOINT_FORMAT)
        assert read.learner.policies[0].adam.shape == (2, read.policy.networks[0].size)


@pytest.mark.slow
@settings(max_examples=300)
@given(EDITS)
def test_config_reader(run, edits):
    copy = run / "copy.toml"
    copy.write_bytes(edited((run / "config.toml").read_bytes(), edits))
    with cleanly():
        config = validate(read_options(copy))
        copy.write_bytes(to_toml(config))
        assert validate(read_options(copy)) == config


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
