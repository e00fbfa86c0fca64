"""Recipes, the origins of settings, and the dry run that lists them."""

import json

import feature_envs
import pytest
import toy_envs
from helpers import cli_in_process

import yimpala
from yimpala.trainer.options.config import Config
from yimpala.trainer.planning.resolving import resolve


def settings(env=toy_envs.Aim, **options):
    return yimpala.train(env, dry_run=True, progress=False, **options).summary["settings"]


def differing(ours, theirs):
    return {name for name in ours if ours[name]["value"] != theirs[name]["value"]}


@pytest.mark.parametrize(
    ("env", "options", "recipe"),
    [
        (toy_envs.Aim, {}, "vector"),
        (toy_envs.Aim, {"algo": "sac", "steps": 10}, "vector"),
        (feature_envs.Board, {}, "vector"),
        (toy_envs.Drifting, {}, "images"),
        (toy_envs.Drifting, {"model": "mlp"}, "images"),
        (toy_envs.DriftingBesideNumbers, {}, "images-and-more"),
        ("toy_games:Nim", {}, "game"),
    ],
)
def test_the_task_chooses_the_recipe_and_the_first_line_names_it(env, options, recipe):
    if recipe == "game":
        pytest.importorskip("pettingzoo")
    assert f"; recipe {recipe}" in resolve(env, options).description()


@pytest.mark.parametrize("algo", ["impala", "ppo"])
@pytest.mark.parametrize("name", ["batch_size", "epochs", "replay_share", "unroll", "lr", "actors"])
def test_giving_the_value_that_was_chosen_changes_nothing(name, algo):
    plain = settings(steps=9000, algo=algo)
    assert not differing(plain, settings(steps=9000, algo=algo, **{name: plain[name]["value"]}))


@pytest.mark.parametrize(
    "change",
    [{"steps": 50_001}, {"entropy_cost": 0}, {"batch_size": 512}, {"gamma": 0.9}, {"epochs": 2}],
    ids=str,
)
def test_an_option_changes_only_itself_and_what_is_derived(change):
    changed = settings(**{"steps": 50_000} | change)
    others = differing(settings(steps=50_000), changed) - change.keys()
    assert all(changed[name]["origin"].startswith("derived from") for name in others)
    assert {changed[name]["origin"] for name in change} == {"given"}


@pytest.mark.parametrize("steps", [5000, 100_000, 10**7])
def test_a_compiled_environment_learns_with_the_same_settings(steps):
    common = {"env": "Pendulum-v1", "preset": "none", "steps": steps, "actors": 1}
    found = differing(settings(**common), settings(**common, native=False))
    assert found == {"native"}


@pytest.mark.parametrize(("actors", "unroll"), [(1, 512), (2, 512), (8, 128)])
def test_more_actors_shorten_the_unroll_and_keep_the_batch(actors, unroll):
    config = resolve(toy_envs.Aim, {"algo": "ppo", "actors": actors}).config
    assert (config.batch_size, config.unroll) == (1024, unroll)


def test_a_dry_run_lists_every_setting_with_its_origin_and_writes_nothing(tmp_path):
    (file := tmp_path / "c.toml").write_text("gamma = 0.9")
    words = "train", "MountainCar-v0", "--dry-run", "--config", file, "--seed", 3
    listing = json.loads(cli_in_process(*words, "--json", cwd=tmp_path).stdout)["settings"]
    assert listing.keys() == Config.model_fields.keys()
    names = "seed", "gamma", "epochs", "momentum", "rho_clip", "queue_size"
    assert [listing[name]["origin"] for name in names] == [
        *("given", f"file {file}", "preset MountainCar-v0", "recipe vector", "default"),
        "derived from actors",
    ]
    rows = [line.split(maxsplit=2) for line in cli_in_process(*words).stdout.splitlines()]
    assert ["hidden", "[64,64]", "default"] in rows
    assert ["tau", "0.005", "default; does not apply to ppo"] in rows
    assert list(tmp_path.iterdir()) == [file]


def test_a_file_can_ask_for_a_dry_run(tmp_path):
    (file := tmp_path / "c.toml").write_text("dry_run = true")
    result = yimpala.train("CartPole-v1", config=file, out=tmp_path / "run", progress=False)
    assert (result.summary["kind"], (tmp_path / "run").exists()) == ("dry-run", False)
