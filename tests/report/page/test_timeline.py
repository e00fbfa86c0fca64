"""The timeline, charts and cards of a run's page, on a desktop and on a phone."""

import json
import shutil

import pytest
from browser_pages import CUT_OFF, DESKTOP, MARKUP, PHONE, card, opened, until
from helpers import metrics

import yimpala
from yimpala.trainer.storage.folder import RunFolder

pytestmark = pytest.mark.slow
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
