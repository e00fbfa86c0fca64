"""That each page answers its question, on a desktop and on a phone."""

import json
import shutil

import pytest
from browser_pages import CUT_OFF, DESKTOP, MARKUP, PHONE, card, opened, until
from helpers import metrics

import yimpala
from yimpala.experiments import benches
from yimpala.experiments.results import read_results
from yimpala.report import bench_table
from yimpala.trainer.storage.folder import RunFolder

on_both = pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
QUIET = {"progress": False}
TOPS = "[...document.querySelectorAll('section')].map(s => s.offsetTop + ' ' + s.offsetHeight)"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    how = {"eval_env_args": {"max_episode_steps": 300}, "mode": "sync", "note": MARKUP, **QUIET}
    result = yimpala.train("CartPole-v1", steps=1e5, out=tmp_path_factory.mktemp("a") / "a", **how)
    yimpala.resume(result, steps=1e6, lr=0.001, **QUIET)
    yimpala.evaluate(result, baseline="random")
    yimpala.view(result, out=result.path / "report.html")
    return result.path


@on_both
def test_the_video_says_whose_it_is(browser, run, device):
    rows = {row["updates"]: row for row in metrics(run)}
    with opened(browser, run / "report.html", **device) as page:
        versions = page.evaluate("clips.map(clip => clip.version)")
        marks = page.locator("#videos i").evaluate_all("all => all.map(i => i.style.left)")
        steps = [rows[version]["env_steps"] if version else 0 for version in versions]
        expected = [100 * at / steps[-1] for at in steps]
        assert [float(mark[:-1]) for mark in marks] == pytest.approx(expected, abs=0.01)

        page.fill("#position", str((steps[-2] + steps[-1]) // 2))
        assert card(page, "steps") == pytest.approx((steps[-2] + steps[-1]) / 2, rel=0.03)
        shown = rows[versions[-2]]
        label = f"After {shown['env_steps']:,} steps"
        assert page.inner_text("#version") == label
        assert "steps later" in page.inner_text("#gap")
        page.click("#earlier")
        assert (card(page, "steps"), page.inner_text("#version")) == (steps[-2], label)
        assert page.inner_text("#gap") == "The cursor is at this version."


@on_both
def test_the_curve_has_evaluations_and_changes(browser, run, device):
    summary = RunFolder(run).summary()
    with opened(browser, run / "report.html", **device) as page:
        until(page, "document.querySelector('.returns .dashed .line') !== null")
        assert page.locator(".returns svg .change").count() == 1
        assert card(page, "evaluation") == pytest.approx(summary.last_eval.mean_return, abs=0.06)
        assert "held out, 20 episodes each" in page.inner_text(".legend")
        assert "under sampled actions; dashed: evaluations" in page.inner_text(".returns h2")
        changed = f"From step {summary.changes[0].env_steps:,}: lr from 0.005 to 0.001"
        assert page.inner_text("#changes") == changed
        assert "the last policy beats random" in page.inner_text(".findings")
        assert page.inner_text("#note") == MARKUP
        assert "staleness cost nothing" in page.inner_text("#histogram")
        assert "The actors wait" in page.inner_text(".times")


@on_both
def test_keys_read_exact_values_and_nothing_jumps(browser, run, device):
    rows = metrics(run)
    with opened(browser, run / "report.html", **device) as page:
        layout = page.evaluate(TOPS)
        page.press("#position", "Home")
        for row in rows[:30]:
            assert (page.evaluate(TOPS), page.evaluate(CUT_OFF)) == (layout, [])
            page.press("#position", "ArrowRight")
            assert card(page, "steps") == row["env_steps"]
            shown = float(page.inner_text("output[data-line=entropy]"))
            assert shown == pytest.approx(row["entropy"], rel=1e-4)
        for key in ("End", "ArrowLeft"):
            page.press(".chart[data-line=entropy]", key)
        assert float(page.inner_text("#tip b")) == pytest.approx(rows[-2]["entropy"], rel=1e-4)
        assert f"at {rows[-2]['env_steps']:,} steps" in page.inner_text("#tip")


def test_a_finger_scrolls_over_a_chart_and_play_is_beside_the_video(browser, run):
    with opened(browser, run / "report.html", **PHONE) as page:
        chart, end = page.locator(".returns .chart"), card(page, "steps")
        chart.scroll_into_view_if_needed()
        box, before = chart.bounding_box(), page.evaluate("scrollY")
        touch = page.context.new_cdp_session(page)
        for kind, lift in [("touchStart", 0), *(("touchMove", n) for n in range(10, 150, 10))]:
            point = {"x": box["x"] + 100, "y": box["y"] + 200 - lift}
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        until(page, f"scrollY > {before}")
        assert (card(page, "steps"), page.is_hidden("#tip")) == (end, True)

    with opened(browser, run / "report.html", **PHONE) as page:
        page.locator(".returns .chart").tap(position={"x": 100, "y": 100})
        assert card(page, "steps") < end / 2
        page.locator(".replay").scroll_into_view_if_needed()
        for part in ("#cartpole", "#play", "#position", "#version"):
            box = page.locator(part).bounding_box()
            assert 0 <= box["y"] < box["y"] + box["height"] <= 800


def test_a_run_that_is_going_has_not_ended(run, tmp_path):
    folder = RunFolder(shutil.copytree(run, tmp_path / "a"))
    summary = json.loads(folder.summary_file.read_text())
    folder.summary_file.write_text(
        json.dumps(summary | {"status": "running", "target_return": 600})
    )
    with folder.lock:
        page = yimpala.view(folder.path, replay=False).html
    assert "and is now below it" in page


@pytest.mark.parametrize(
    ("env", "options", "third", "fifth"),
    [
        ("Pendulum-v1", {"algo": "sac", "hidden": 16, "steps": 600}, "episodes", "age"),
        (
            "CartPole-v1",
            {"algo": "dqn", "hidden": 16, "warmup": 100, "steps": 600},
            "episodes",
            "age",
        ),
        ("CartPole-v1", {"algo": "reinforce", "steps": 5000}, "episodes", "staleness"),
        (
            "CartPole-v1",
            {"algo": "ppo", "eval_every": 2000, "steps": 5000},
            "evaluation",
            "staleness",
        ),
        (
            "pettingzoo.classic.tictactoe_v3:env",
            {"self_play": True, "steps": 1},
            "rating",
            "staleness",
        ),
    ],
)
def test_each_kind_of_run_has_its_own_cards(browser, train, tmp_path, env, options, third, fifth):
    pytest.importorskip(env.partition(".")[0] if ":" in env else "gymnasium")
    yimpala.view(train(env, actors=1, **options), out=tmp_path / "a.html", replay=False)
    for device in (DESKTOP, PHONE):
        with opened(browser, tmp_path / "a.html", **device) as page:
            ids = page.locator(".cards section").evaluate_all("all => all.map(card => card.id)")
            assert (ids[2], ids[4]) == (f"card-{third}", f"card-{fifth}")
            assert "\N{EN DASH}" not in page.locator(".cards b").all_inner_texts()
            assert ("replay buffer" in page.inner_text("#histogram")) == (fifth == "age")
            assert page.evaluate(CUT_OFF) == []


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """Each has moved since it was made."""
    pytest.importorskip("optuna")
    home, how = tmp_path_factory.mktemp("studies"), {"seeds": 1, "steps": 1e4, **QUIET}
    own = {"scaling": {"actors": [1, 2, 4]}, "modes": {}, "throughput": {}}
    own["compare"] = {"vary": {"hidden": [[8], [8, 8, 8]]}, "baseline": "random", "jobs": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(benches, "_BARE_SECONDS", 0.05)
        for kind, options in own.items():
            yimpala.benchmark(kind, "CartPole-v1", out=home / "before", **options, **how)
            (home / "before").rename(home / kind)
    yimpala.tune("CartPole-v1", trials=5, jobs=1, out=home / "before", **how)
    (home / "before").rename(home / "tune")
    for kind in (*own, "tune"):
        yimpala.view(home / kind, out=home / f"{kind}.html")
    return home


@on_both
@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        ("throughput", "It trains"),
        ("scaling", "One run of each setting cannot show"),
        ("modes", "Too few seeds to tell whether async is worth it"),
        ("compare", "These seeds can't tell which is better"),
        ("tune", "Fresh seeds show no clear gain"),
    ],
)
def test_a_study_starts_with_its_answer_and_hides_nothing(browser, studies, kind, answer, device):
    with opened(browser, studies / f"{kind}.html", **device) as page:
        shown = page.locator(".findings p:visible").all_inner_texts()
        assert shown[0].startswith(answer)
        if kind != "tune":
            stored = json.loads((studies / kind / "bench.json").read_text())
            assert shown[: len(stored["findings"])] == stored["findings"]
        assert page.evaluate(CUT_OFF) == []
        if kind == "compare":
            assert (studies / kind / shown[-1].split()[5].rstrip(",") / "config.toml").exists()
            assert "score of random" in page.content()


def last_speeds(page):
    """What the scaling plot shows for the most actors, from low to high."""
    until(page, "document.querySelector('.plot .joined') !== null")
    page.press(".plot .chart", "End")
    return sorted(float(x.replace(",", "")) for x in page.locator("#tip b").all_inner_texts())


@on_both
def test_scaling_is_drawn_beside_the_ideal(browser, studies, device):
    rows = json.loads((studies / "scaling/bench.json").read_text())["rows"]
    first, _, last = (row["figures"]["steps_per_second"]["median"] for row in rows)
    with opened(browser, studies / "scaling.html", **device) as page:
        assert last_speeds(page) == pytest.approx(sorted([last, 4 * first]), rel=1e-4)


def test_scaling_is_held_against_the_fewest_actors_that_trained(browser, studies, tmp_path):
    file = shutil.copytree(studies / "scaling", tmp_path / "scaling") / "bench.json"
    stored = json.loads(file.read_text())
    stored["rows"][0]["figures"]["steps_per_second"] = {"median": 0, "low": 0, "high": 0}
    _, second, last = (row["figures"]["steps_per_second"]["median"] for row in stored["rows"])
    file.write_text(json.dumps(stored))
    yimpala.view(file.parent, out=tmp_path / "a.html")
    with opened(browser, tmp_path / "a.html") as page:
        assert last_speeds(page) == pytest.approx(sorted([last, 2 * second]), rel=1e-4)
        page.press(".plot .chart", "Home")
        assert "with 2 actors" in page.inner_text("#tip")
    efficiencies = [row[-1][0] for row in bench_table.sheet(read_results(file)).rows]
    assert efficiencies == ["-", "100%", f"{last / 2 / second:.0%}"]


@on_both
def test_a_search_shows_its_space_and_its_trials(browser, studies, device):
    found = json.loads((studies / "tune/tune.json").read_text())
    with opened(browser, studies / "tune.html", **device) as page:
        assert page.locator("#space tbody th").all_inner_texts() == list(found["space"])
        until(page, "document.querySelector('#by-option .dots') !== null")
        for plot in page.locator(".plot").all():
            assert plot.locator("svg .dots .mark").count() == 5
        assert page.locator("#trials tbody tr").count() == 5
        assert "defaults" in page.inner_text(".spreads section")
        page.press(".plot .chart", "End")
        assert float(page.inner_text("#tip b")) == pytest.approx(
            found["trials"][-1]["final_score"], rel=1e-4
        )


def test_an_unfinished_search_has_a_page(browser, studies, tmp_path):
    found = json.loads((studies / "tune/tune.json").read_text()) | {"check": None, "winner": None}
    (tmp_path / "tune.json").write_text(json.dumps(found))
    yimpala.view(tmp_path, out=tmp_path / "a.html")
    with opened(browser, tmp_path / "a.html") as page:
        until(page, "document.querySelector('#by-option .dots') !== null")
        assert page.inner_text(".findings p").startswith("The search has not ended")
