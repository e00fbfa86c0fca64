"""The warning about an option that has no effect on a run."""

import re

import pytest
import tomli_w

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("options", "ignored"),
    [
        ({"algo": "impala", "ppo_clip": 0.1, "episode_cap": 9}, ["ppo_clip", "episode_cap"]),
        ({"algo": "reinforce", "value_cost": 1, "gae_lambda": 0.5}, ["value_cost", "gae_lambda"]),
        ({"mode": "sync", "max_staleness": 3}, ["max_staleness"]),
        ({"replay_size": 9999, "log_std": -1}, ["replay_size", "log_std"]),
        ({"algo": "impala", "ppo_clip": 0.2}, []),
        ({"algo": "ppo", "ppo_clip": 0.1, "max_staleness": 3}, []),
    ],
)
def test_an_option_that_does_not_apply_gets_a_warning(train, capsys, tmp_path, options, ignored):
    def warned():
        return re.findall(r"Warning: (\w+) does not apply", capsys.readouterr().err)

    run = train(steps=1, **options)
    assert sorted(warned()) == sorted(ignored)
    train(config=run.path / "config.toml")
    assert warned() == []
    (tmp_path / "own.toml").write_text(tomli_w.dumps(options))
    train(config=tmp_path / "own.toml", steps=1)
    assert sorted(warned()) == sorted(ignored)
