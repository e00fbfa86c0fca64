"""The manual's examples run, page by page, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import keywords
import pytest
from helpers import ROOT, cli_in_process

import yimpala
from yimpala.core.imports import EXTRAS

FILES = ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))
PAGES = {str(page.relative_to(ROOT)).removeprefix("docs/"): page for page in FILES}
# The last of a flag wins, so these cut an example short.
BRIEFLY = {
    "train": "--seconds 0.2",
    "resume": "--seconds 0.4",
    "eval": "--episodes 1",
    "pretrain": "--episodes 1 --epochs 1",
    "bench": "--seeds 1 --steps 8192",
    "record": "--episodes 2",
    "report": "--no-replay",
    "tune": "--trials 1 --seeds 1 --steps 256",
}


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """What examples take to exist already."""
    home = tmp_path_factory.mktemp("earlier")
    yimpala.train("CartPole-v1", steps=8192, out=home / "runs/a", progress=False)
    return home


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """Works in a folder that holds the guides' example environment, and keeps datasets there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "data"))
    shutil.copy(ROOT / "examples/battery.py", tmp_path)
    yield
    sys.modules.pop("battery", None)  # the next test has its own copy


def briefly(words):
    """Runs one of yimpala's commands, cut short."""
    one_job = ["--jobs=1"] if {"compare", "tune"} & set(words[:2]) else []
    return cli_in_process(*words, *BRIEFLY.get(words[0], "").split(), *one_job)


def examples(page):
    """Python programs, config files and yimpala's commands. Those for clusters cannot run here."""
    for language, block in re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL):
        if language in ("python", "toml"):
            yield language, block
        elif language != "text" and "--engine" not in block:
            lines = block.replace("\\\n", "")
            for line in re.findall(r"^(?:uv run (?:--extra \w+ )*)?yimpala (.*)", lines, re.M):
                yield language, line


@pytest.mark.slow
@pytest.mark.usefixtures("readers_folder")
def test_the_week_ends_with_a_policy_that_beats_the_rule(tmp_path):
    pytest.importorskip("minari"), pytest.importorskip("onnx")
    for language, text in examples(PAGES["guides/week.md"]):
        if language == "python":
            command = [sys.executable, "-c", text]
            done = subprocess.run(command, capture_output=True, text=True)
        else:
            words = shlex.split(text)
            makes_the_policy = words[0] in ("train", "resume") and "runs/first" in words
            done = cli_in_process(*words) if makes_the_policy else briefly(words)
        assert done.returncode == 0, f"{text}\n{done.stderr}"
    low, action = re.fullmatch(r".*\((\S+) to .*\n(\d)\n", done.stdout).groups()
    assert (float(low) > 0, action) == (True, "0")
    assert (tmp_path / "agent.onnx").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [name for name, page in PAGES.items() if any(examples(page)) and name != "guides/week.md"],
)
@pytest.mark.usefixtures("readers_folder")
def test_examples_run(name, earlier):
    shutil.copytree(earlier / "runs", "runs")
    for language, text in examples(PAGES[name]):
        if language == "python":
            command = [sys.executable, "-c", text]
            done = subprocess.run(command, capture_output=True, text=True)
        elif language == "toml":
            Path("example.toml").write_text(text)
            done = cli_in_process("train", "LunarLander-v3", "--config=example.toml", "--steps=1")
        else:
            done = briefly(shlex.split(text, comments=True))
        named = re.search(r'pip install "\.\[(\w+)|No module named .(torch)', done.stderr)
        if named and not all(map(find_spec, EXTRAS[named[1] or named[2]])):
            pytest.skip("needs an extra")
        if "No module named 'onnxruntime'" in done.stderr:
            pytest.skip("needs the readers")
        assert done.returncode == 0, f"{text}\n{done.stderr}"


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.slow
def test_the_worked_example_finishes_its_curriculum(tmp_path):
    command = [sys.executable, ROOT / "examples/job_shop.py"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.partition("%")[0]) >= 85
    assert "jobs 8" in done.stderr


@pytest.mark.slow
def test_the_game_example_plays_in_the_terminal(tmp_path):
    pytest.importorskip("pettingzoo")
    command, moves = (
        [sys.executable, ROOT / "examples/tictactoe.py", "0.2"],
        "\n".join("x123456789"),
    )
    done = subprocess.run(command, input=moves, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert re.search(r"Choose one of.*(You win|You lose|A draw)", done.stdout, re.DOTALL)


def test_the_options_page_is_up_to_date():
    assert keywords.PAGE.read_text() == keywords.page(), "run `python tests/keywords.py`"


def test_the_guides_stay_short():
    text = "".join(page.read_text() for page in ROOT.glob("docs/guides/*.md"))
    assert len(re.sub(r"^\|.*", "", text, flags=re.M).split()) < 12_000


@pytest.mark.slow
def test_the_tables_show_the_stored_results():
    command = [sys.executable, ROOT / "benchmarks/tables.py", "--check"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
