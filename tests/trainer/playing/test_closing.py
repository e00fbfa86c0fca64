"""The check of the likeliest actions, as a run ends."""

from unittest import mock

import yimpala
from yimpala.trainer.playing import closing


def test_a_built_in_task_is_played_without_a_child(tmp_path, monkeypatch):
    monkeypatch.setattr(closing, "start_evaluator", None)
    monkeypatch.setattr(closing, "_difference", judge := mock.Mock(return_value=None))
    yimpala.train("CartPole-v1", out=tmp_path, steps=10_000)
    assert [outcome.cut for outcome in judge.call_args.args[0]] == 20 * [False]
