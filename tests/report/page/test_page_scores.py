"""The scores on a page: each is a stored one, and is compared only with its like."""

import base64
import io
import json
import re
import shutil

import matplotlib.image
import pytest
from browser_pages import CUT_OFF, PHONE, card, opened, until
from helpers import cli_in_process, metrics, summary_of
from msgspec.structs import replace
from scoring_envs import Priced, one

import yimpala
from yimpala.experiments.analysis import findings
from yimpala.experiments.analysis.estimates import estimate
from yimpala.experiments.analysis.results import Trial, read_results
from yimpala.trainer.display import score_text

pytestmark = pytest.mark.slow
SMALL = {"mode": "sync", "actors": 1, "batch_size": 64, "lr": 0.02}
QUIET = {"progress": False}
SECRET = "s3cr3t-t0ken"


@pytest.fixture
def page_of(browser, tmp_path):
    def page_of(*runs, replay=False, **device):
        yimpala.view(*runs, out=tmp_path / "page.html", replay=replay)
        return opened(browser, tmp_path / "page.html", **device)

    return page_of


def edited(run, rows=lambda row: row, **summary):
    """Rewrite a run's metrics rows and its summary."""
    text = "".join(json.dumps(rows(row)) + "\n" for row in metrics(run))
    (run.path / "metrics.jsonl").write_text(text)
    (run.path / "summary.json").write_text(json.dumps(summary_of(run) | summary))


def test_the_page_has_what_each_eval_said_and_none_replaces_another(train, page_of):
    run = train("scoring_envs:Priced", eval_env_args={"split": "valid"}, steps=2000, **SMALL)
    calls = {
        ("held-out data (split=valid)", "100 episodes with the likeliest actions"): {},
        ("held-out data (split=valid)", "3 episodes with the likeliest actions"): {"episodes": 3},
        ("held-out data (split=valid)", "100 episodes with sampled actions"): {"sample": True},
        ("other data (split=test)", "100 episodes with the likeliest actions"): {
            "env_args": {"split": "test"}
        },
        ("training data", "100 episodes with the likeliest actions"): {"training_env": True},
    }
    said = {key: yimpala.evaluate(run, baseline="random", **how) for key, how in calls.items()}
    with page_of(run) as page:
        rows = page.locator("#scores tbody tr").evaluate_all(
            "rows => rows.map(row => [...row.cells].map(x => x.innerText.split('\\n')[0].trim()))"
        )
        sentences = page.locator(".findings p").all_inner_texts()
        until(page, "document.querySelector('.returns .dashed') !== null")
        assert page.evaluate("charts[0].plot.levels") == []
        assert card(page, "evaluation") == pytest.approx(
            run.summary["last_eval"]["mean_return"], rel=0.01
        )
        drawn = page.evaluate("lines[1].columns.mean_return")
    assert {tuple(row[1:3]): [row[0], *row[3:]] for row in rows} == {
        key: [
            "the last policy",
            score_text(found["mean_return"]),
            score_text(found["baseline"]["mean_return"]),
            f"{found['baseline']['difference']:+.4g}",
        ]
        for key, found in said.items()
    }
    stored = json.loads((run.path / "evaluations.json").read_text())["scores"]
    assert drawn == [score["mean_return"] for score in stored]
    printed = cli_in_process("eval", run.path, "--baseline", "random").stdout.splitlines()[-1]
    verdicts = [words for words in sentences if "random" in words]
    [held_out] = [words for words in verdicts if "held-out" in words]
    assert (len(verdicts), held_out.partition("last policy")[2]) == (
        3,
        printed.removeprefix(str(run.path)),
    )


def test_a_score_of_a_policy_that_has_been_trained_on_says_so(train, page_of):
    run = train("scoring_envs:Priced", steps=640, **SMALL)
    yimpala.evaluate(run)
    yimpala.resume(run, steps=1280, env_args={"split": "test"}, **QUIET)
    with page_of(run) as page:
        row = " ".join(page.inner_text("#scores tbody").split())
    assert row.startswith("the policy after 640 steps other data (split=unset)")


def test_only_versions_of_the_present_environment_are_filmed(train, page_of):
    run = train(mode="sync", steps=20_000)
    yimpala.resume(run, steps=40_000, env_args={"max_episode_steps": 100}, **QUIET)
    with page_of(run, replay=True) as page:
        assert min(page.evaluate("clips.map(clip => clip.version)")) > run.summary["updates"]


def test_each_environment_of_a_comparison_has_its_own_baseline(tmp_path, page_of):
    how = {"vary": {"env_args.split": ["valid", "test"]}, "seeds": 2, "steps": 64, "jobs": 1}
    found = yimpala.benchmark(
        "compare", Priced, baseline=one, out=tmp_path / "b", **how, **SMALL, **QUIET
    )
    baseline = found.summary["baseline"]
    assert baseline["score"] is None
    assert list(baseline["scores"].values()) == pytest.approx([101, 201], abs=0.5)
    with page_of(found) as page:
        cells = page.locator("td[data-label='score of one']").all_inner_texts()
        assert list(map(float, cells)) == pytest.approx(
            list(baseline["scores"].values()), abs=0.051
        )
        assert page.evaluate("charts[0].plot.levels") == []
        picture = page.get_attribute("a[download]", "href").partition(",")[2]
    assert matplotlib.image.imread(io.BytesIO(base64.b64decode(picture, validate=True))).ndim == 3


def test_under_a_drifting_wrapper_the_tasks_own_return_is_the_headline(train, page_of):
    run = train(wrappers=["NormalizeReward"], mode="sync", steps=60_000)
    with page_of(run) as page:
        words = re.search(
            r"own return in training went from (\S+) to (\S+)\.", page.inner_text(".findings")
        )
        assert float(words[2]) == pytest.approx(run.summary["task_return"], rel=1e-3)
        assert float(words[2]) > 3 * float(words[1])
        assert card(page, "mean") == pytest.approx(run.summary["task_return"], abs=0.051)
        assert page.get_attribute(".returns .chart", "data-line") == "task_return"
    assert yimpala.runs(run.path.parent)[0]["score"] == run.summary["task_return"]


def test_self_play_shows_its_evaluations_and_no_training_return(train, page_of):
    pytest.importorskip("pettingzoo")
    run = train("toy_games:Nim", self_play=True, steps=6000, eval_every=2000, **SMALL)
    last = run.summary["last_eval"]
    with page_of(run) as page:
        assert card(page, "rating") == pytest.approx(last["rating"], abs=0.051)
        assert card(page, "evaluation") == pytest.approx(last["mean_return"], abs=0.005)
        until(page, "document.querySelector('.returns .dashed') !== null")
        assert page.evaluate("charts[0].plot.series.map(own => own.style)")[0] == "dashed"
        page.press("#position", "Home")
        page.press("#position", "ArrowRight")
        assert "no episode" not in page.inner_text("main")


def test_a_killed_run_that_passed_its_target_is_not_short_of_it(train, page_of):
    run = train(mode="sync")
    stale = {"solved": False, "steps_to_target": None, "seconds_to_target": None, "updates": 0}
    edited(
        run, lambda row: row | {"mean_return": 400, "task_return": 400}, status="running", **stale
    )
    with page_of(run) as page:
        assert re.search(
            "reached the target of 475 after .*, and ended below it", page.inner_text(".findings")
        )


def test_a_run_at_its_target_for_too_few_episodes_says_so(train, tmp_path, page_of):
    how = {"target_return": -10, "steps": 64, **SMALL}
    with page_of(train("scoring_envs:Priced", **how)) as page:
        assert "too short to confirm" in page.inner_text(".findings p")
    how |= {"vary": {"gamma": [0.9, 1]}, "seeds": 2, "jobs": 1, "out": tmp_path / "b", **QUIET}
    with page_of(yimpala.benchmark("compare", Priced, **how)) as page:
        text = page.inner_text("main")
        assert (
            "4 runs of gamma=0.9 and gamma=1 ended at the target, but too short to confirm" in text
        )
        assert "unknown in time to -10" in text
        assert not re.search(r"never|No run got there|50% in (time|steps)", text)


def test_a_speed_that_was_not_measured_is_not_zero(tmp_path, page_of):
    how = {"seeds": 1, "seconds": 0.1, "step_delay": 0.1, "actors": 1, "out": tmp_path / "b"}
    found = yimpala.benchmark("modes", "CartPole-v1", **how, **QUIET)
    assert [trial["figures"]["steps_per_second"] for trial in found.summary["trials"]] == [None] * 3
    with page_of(found) as page:
        assert page.inner_text(".findings p").endswith("the speed is unknown.")
        assert {x.strip() for x in page.locator("td[data-label='steps/s']").all_inner_texts()} == {
            "-"
        }


@pytest.fixture(scope="module")
def scaling(tmp_path_factory):
    how = {"actors": [1, 2], "learner_threads": [1, 2], "seeds": 1, "steps": 1, **QUIET}
    found = yimpala.benchmark("scaling", "CartPole-v1", out=tmp_path_factory.mktemp("s"), **how)
    return read_results(found.path / "bench.json")


@pytest.mark.parametrize(
    ("speeds", "answer"),
    [
        ([[100], [103], [100], [103]], "One run of each setting cannot show"),
        (
            [[100, 90, 95], [103, 101, 107], [99, 92, 104], [90, 110, 100]],
            "More workers buy no clear",
        ),
        (
            [[100, 98, 99], [97, 101, 99], [200, 190, 195], [199, 192, 204]],
            "More actors buy up to 2.01",
        ),
        (
            [[100, 98, 99], [150, 151, 149], [200, 198, 199], [299, 292, 304]],
            "More actors and threads",
        ),
    ],
)
def test_scaling_credits_only_what_clearly_helped(scaling, speeds, answer):
    rows, trials = [], []
    for row, own in zip(scaling.rows, speeds, strict=True):
        rows.append(replace(row, runs=len(own), figures={"steps_per_second": estimate(own)}))
        trials += [Trial(row.label, n, {"steps_per_second": x}, []) for n, x in enumerate(own)]
    assert findings.answer(replace(scaling, rows=rows, trials=trials)).startswith(answer)


def test_pages_and_the_terminal_hide_credentials_and_keep_paths_apart(tmp_path, page_of):
    files = [str(tmp_path / year / "prices.csv") for year in ("2025", "2026")]
    flags = "--seeds 1 --steps 64 --batch-size 64 --actors 1 --jobs 1".split()  # noqa: SIM905
    flags += ["--eval-env-arg", f"token={SECRET}", "--vary", f"env_args.data={','.join(files)}"]
    done = cli_in_process(
        "bench", "compare", "scoring_envs:Priced", *flags, "--out", out := tmp_path / "b"
    )
    runs = sorted(out.glob("runs/*"))
    printed = [
        done,
        cli_in_process("runs", out),
        cli_in_process("eval", runs[0], "--baseline", "random"),
    ]
    printed.append(
        cli_in_process("resume", runs[0], "--steps", 128, "--env-arg", f"token=2{SECRET}")
    )
    assert [(x.returncode, SECRET in x.stdout + x.stderr) for x in printed] == [(0, False)] * 4
    assert SECRET not in (out / "bench.csv").read_text()
    for shown in ([out], runs, runs[:1]):
        with page_of(*shown, replay=True) as page:
            text = page.content()
        assert (SECRET in text, tmp_path.name in text, "token=***" in text) == (False, False, True)
        if shown != runs[:1]:
            assert all(f"…/{year}/prices.csv" in text for year in ("2025", "2026"))


def test_long_names_and_large_returns_fit_a_phone(train, tmp_path, page_of):
    name = "a-run-whose-name-says-all-that-was-tried-in-it-and-goes-on_and_on_for_a_good_while"
    run = train(mode="sync", steps=30_000, out=tmp_path / name)
    yimpala.evaluate(run, baseline="random", episodes=3)
    returns = "mean_return", "task_return", "min_return", "max_return"
    edited(run, lambda row: row | {x: -123456789012.3 - 1e7 * row[x] for x in returns})
    other = shutil.copytree(run.path, tmp_path / f"{name}-2")
    (other / "config.toml").write_text(
        (other / "config.toml")
        .read_text()
        .replace("seed = 0", "seed = 1")
        .replace("gamma = 0.99", "gamma = 0.9")
    )
    with page_of(run, replay=True, **PHONE) as page:
        until(page, "document.querySelector('.returns text') !== null")
        assert page.evaluate(CUT_OFF) == []
        labels = page.locator(".returns text[text-anchor=end]")
        assert len(set(labels.all_text_contents())) == labels.count() > 1
        assert min(label.bounding_box()["x"] for label in labels.all()) >= 0
    with page_of(run, other, **PHONE) as page:
        assert page.evaluate(CUT_OFF) == []
        heights = page.locator("#results td > span").evaluate_all(
            "all => all.map(x => x.offsetHeight)"
        )
        assert max(heights) < 30
