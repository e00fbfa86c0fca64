"""The list of runs."""

import json
import shutil
import subprocess
import sys

import pytest
from helpers import cli_in_process, metrics

import yimpala

NOTE = "=1+1 \x1b[2J[bold]ünï\ncode"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("listed")
    how = {"mode": "sync", "progress": False}
    yimpala.train("CartPole-v1", steps=50_000, note=NOTE, out=home / "long", **how)
    yimpala.train("CartPole-v1", steps=1, lr=0.001, out=home / "old/short", **how)
    (home / "config.toml").write_text("[mine]")
    return home


def test_runs_are_listed_with_what_differs(folder):
    best, worst = yimpala.runs(folder, sort="score")
    assert (best["run"], best["note"], best["status"]) == (str(folder / "long"), NOTE, "finished")
    assert best["score"] == metrics(folder / "long")[-1]["mean_return"]
    assert (list(best)[-2:], worst["lr"], worst["max_steps"]) == (["lr", "max_steps"], 0.001, 1)
    assert json.loads(cli_in_process("runs", folder, "--json", "--sort", "lr").stdout) == [
        worst,
        best,
    ]
    lines = cli_in_process("runs", folder).stdout.splitlines()
    assert (len(lines), "\x1b" in lines[1], "[bold]ünï code" in lines[1]) == (3, False, True)
    assert "Did you mean 'score'" in cli_in_process("runs", folder, "--sort", "scor").stderr


@pytest.mark.parametrize("name", ["summary.json", "config.toml"])
@pytest.mark.parametrize(
    "content", [None, b"", b"\xff\x00", b"[1]", b'{"format": 9}', b"format = []"]
)
def test_a_damaged_run_does_not_stop_the_list(folder, tmp_path, name, content):
    shutil.copytree(folder, tmp_path / "runs")
    file = tmp_path / "runs/long" / name
    file.unlink() if content is None else file.write_bytes(content)
    statuses = [row["status"] for row in yimpala.runs(tmp_path / "runs", sort="run")]
    assert statuses == ["damaged", "finished"]


def test_a_listing_imports_no_machinery(folder):
    program = f"import sys, yimpala; yimpala.runs({str(folder)!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert {"yimpala", "numba", "scipy", "yr"} & set(loaded.split()) == {"yimpala"}
