"""A run's page, in headless Chromium."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from browser_pages import DESKTOP, MARKUP, PHONE, card, opened, until
from helpers import cli_in_process, metrics, started, wait_until
from toy_envs import OneState

import yimpala
from yimpala.trainer.progress.milestones import MAX_MILESTONES


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / MARKUP
    options = {"mode": "sync", "actors": 2, "lr": 0.005}
    return yimpala.train("CartPole-v1", out=out, progress=False, **options).path


@pytest.fixture(scope="module")
def report(run):
    done = cli_in_process("report", run)
    assert (done.returncode, done.stdout) == (0, f"Saved {run / 'report.html'}\n")
    return run / "report.html"


@pytest.mark.slow
def test_the_cards_follow_the_slider_and_match_the_metrics(browser, run, report):
    rows = metrics(run)
    with opened(browser, report) as page:
        cursors = set()
        for count in (len(rows), 7, 1):
            row = rows[count - 1]
            page.fill("#position", str(row["env_steps"] - 9))
            assert card(page, "steps") == row["env_steps"]
            assert card(page, "mean") == pytest.approx(row["mean_return"], abs=0.051)
            assert card(page, "episodes") == row["episodes"]
            speed = page.inner_text("#card-speed b").replace("K", "e3").replace("M", "e6")
            assert float(speed) == pytest.approx(row["env_steps"] / row["train_seconds"], rel=0.01)
            cursors.add(page.get_attribute(".returns .cursor", "d"))
        assert len(cursors) == 3


@pytest.mark.slow
def test_the_replay_goes_from_clumsy_to_skilled(browser, report):
    with opened(browser, report) as page:
        clips = page.evaluate("clips")
        assert len(clips) == MAX_MILESTONES
        assert clips[0]["episode_return"] < 100 < 400 < clips[-1]["episode_return"]
        for clip in clips:  # real episodes: one state more than steps, and ended by the rules
            position, angle = np.abs(clip["cartpole"][-1])
            assert len(clip["cartpole"]) == clip["episode_return"] + 1
            assert position >= 2.4 or angle >= 0.209 or clip["steps"] == 500

        page.select_option("#speed", "10")
        page.click("#play")
        until(page, "position > 0 && position < rows")
        page.click("#play")
        assert page.inner_text("#play") == "Play"
        paused = page.inner_html(".replay")
        page.wait_for_timeout(200)
        assert page.inner_html(".replay") == paused
        page.click("#play")
        until(page, "!playing")
        assert page.evaluate("position == rows")


@pytest.mark.slow
def test_smoothing_axis_and_theme_work_on_a_phone(browser, report):
    phone = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
    with opened(browser, report, **phone) as page:
        assert page.inner_text("#name") == MARKUP
        curves = {page.get_attribute(".returns .line", "points")}
        page.fill("#smoothing", "5")
        curves.add(page.get_attribute(".returns .line", "points"))
        page.select_option("#axis", "train_seconds")
        assert len(curves | {page.get_attribute(".returns .line", "points")}) == 3
        background = "getComputedStyle(document.body).backgroundColor"
        dark = page.evaluate(background)
        page.click("#theme")
        assert (dark, page.evaluate(background)) == ("rgb(14, 18, 24)", "rgb(244, 246, 249)")


@pytest.mark.slow
def test_another_environment_gets_video(browser, train, tmp_path):
    pytest.importorskip("imageio_ffmpeg")
    result = train("Pendulum-v1", steps=1, env_args={"max_episode_steps": 20})
    yimpala.view(result, out=tmp_path / "a.html")
    with opened(browser, tmp_path / "a.html") as page:
        until(page, "video.videoWidth > 0")
        page.select_option("#speed", "0.5")
        page.click("#play")
        assert page.inner_text("#version") == "Before training"
        until(page, "video.currentTime > 0 && video.playbackRate == 0.5")
        until(page, "clip.version == 1")
        page.fill("#moment", "15")
        until(page, "!video.seeking && video.paused && video.currentTime == 0.5")


@pytest.mark.slow
@pytest.mark.parametrize("device", [DESKTOP, PHONE])
def test_a_page_leads_with_the_outcome_and_shows_values_at_the_pointer(
    browser, run, report, device
):
    with opened(browser, report, **device) as page:
        headline, speed, limit = page.locator(".findings p").all_inner_texts()
        assert headline.startswith("Solved: it reached the target of 475 after")
        assert "steps a second" in speed
        assert "bottleneck" in limit
        chart = page.locator(".chart[data-line=mean_length]")
        position = {"x": chart.bounding_box()["width"] - 10, "y": 40}
        (chart.tap if device is PHONE else chart.hover)(position=position)
        shown = float(page.inner_text("#tip b"))
        assert shown == pytest.approx(metrics(run)[-1]["mean_length"], abs=0.01)


@pytest.mark.slow
def test_a_replay_is_scrubbed_and_agrees_with_its_controls_after_back(browser, report):
    with opened(browser, report) as page:
        page.fill("#moment", "30")
        position = page.evaluate("clip.cartpole[30][0]")
        assert page.get_attribute("#cart", "transform") == f"translate({position})"
        page.fill("#position", "20000")
        page.select_option("#axis", "train_seconds")
        page.goto("data:,away")
        page.go_back()
        page.wait_for_timeout(100)
        assert card(page, "steps") == page.evaluate("slider.valueAsNumber")
        assert page.inner_text("#step") == f"step {page.input_value('#moment')}"
        in_seconds = " s<" in page.inner_html(".returns .chart")
        assert in_seconds == (page.input_value("#axis") == "train_seconds")


@pytest.mark.slow
def test_the_cards_agree_with_the_curve_and_the_summary(browser, run, tmp_path):
    shutil.copytree(run, edited := tmp_path / "run")
    returns = [10, 100, 200, 300, 300, 300, 300, 200]
    rows = [
        row
        | {"mean_return": x, "task_return": x, "min_return": x - 9, "max_return": x + 9}
        | {"info": {MARKUP: 1}}
        for row, x in zip(metrics(run), returns, strict=False)
    ]
    rows[2] |= {"staleness_mean": 2, "staleness_max": 3}
    (edited / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    yimpala.view(edited, out=tmp_path / "a.html", replay=False)
    with opened(browser, tmp_path / "a.html") as page:
        assert "It had been as high as 300." in page.inner_text(".findings")
        assert page.inner_text("#card-staleness").endswith("0.25\nso far; at most 3")
        assert page.inner_text("#histogram").split()[-2:] == ["0", "100.0%"]
        assert MARKUP in page.locator(".small-charts h2 span").all_inner_texts()


def test_one_bad_episode_decides_no_verdict(run, tmp_path):
    shutil.copytree(run, edited := tmp_path / "run")
    returns = [-20, -45, -30, -50, -20, -49, -25, -162]
    rows = [
        row
        | dict.fromkeys(("mean_return", "task_return", "min_return", "max_return"), x)
        | {"recent_episodes": 1, "episodes": 7 + n}
        for n, (row, x) in enumerate(zip(metrics(run), returns, strict=False))
    ]
    (edited / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert "No clear learning" in yimpala.view(edited, replay=False).html


def test_a_run_that_did_not_learn_is_not_said_to(train):
    page = yimpala.view(train(lr=1e-9, steps=50_000, mode="sync"), replay=False).html
    assert "No clear learning" in page


@pytest.mark.slow
def test_seeds_are_one_line_and_no_colour_repeats(browser, run, tmp_path):
    config = (run / "config.toml").read_text()
    for epochs, seed in np.ndindex(8, 2):
        shutil.copytree(run, copy := tmp_path / f"{epochs}-{seed}")
        changed = config.replace("\nepochs = 1", f"\nepochs = {epochs + 1}")
        (copy / "config.toml").write_text(changed.replace("seed = 0", f"seed = {seed}"))
    yimpala.view(*sorted(tmp_path.iterdir()), out=tmp_path / "a.html")
    with opened(browser, tmp_path / "a.html", **PHONE) as page:
        until(page, "document.querySelectorAll('.returns .band').length == 8")
        stroke = "lines => lines.map(line => getComputedStyle(line).stroke)"
        assert len(set(page.locator(".returns .line").evaluate_all(stroke))) == 8
        assert page.inner_text(".legend").split() == [f"epochs={n}" for n in range(1, 9)]


@pytest.mark.slow
def test_firefox_draws_the_page(report, tmp_path):
    if not (firefox := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs Firefox on the PATH")
    probe = "drawAll(); dump(`${$('status').innerText} ${charts[0].plot.series.length} line`)"
    (tmp_path / "a.html").write_text(f"{report.read_text()}<script>{probe}</script>")
    # No name resolves here either.
    wanted = ("browser.dom.window.dump.enabled", "network.dns.disabled")
    (tmp_path / "user.js").write_text("".join(f'user_pref("{name}", true);\n' for name in wanted))
    options = ["--headless", "--offline", "--profile", tmp_path, "--screenshot", tmp_path / "a.png"]
    command, home = [firefox, *options, (tmp_path / "a.html").as_uri()], {"HOME": str(tmp_path)}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | home)
    assert "finished 1 line" in " ".join(done.stdout.split())


@pytest.mark.slow
def test_one_that_cannot_render_keeps_its_charts(browser, train, tmp_path):
    result = train(OneState, steps=1, actors=1)
    for env, reason in ((OneState, "does not render"), (None, "pass that function")):
        yimpala.view(result, env=env, out=tmp_path / "a.html")
        with opened(browser, tmp_path / "a.html") as page:
            assert reason in page.inner_text("#no-replay")
            assert card(page, "steps") == result.summary["env_steps"]


@pytest.mark.slow
def test_runs_are_overlaid_with_the_settings_that_differ(browser, run, train, tmp_path):
    other = train(mode="sync", seed=1, lr=0.002)
    yimpala.view(run, other, out=tmp_path / "a.html")
    with opened(browser, tmp_path / "a.html") as page:
        until(page, "document.querySelectorAll('.returns .line').length == 2")
        assert [row.split() for row in page.locator(".setting").all_inner_texts()] == [
            ["lr", "0.005", "0.002"],
            ["seed", "0", "1"],
        ]
        assert MARKUP in page.inner_text(".legend")
        assert "can't tell" in page.inner_text(".findings p")
    yimpala.view(run, other, out=tmp_path / "a.PNG")
    assert (tmp_path / "a.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_run_that_is_going_or_has_crashed_has_a_report(browser, tmp_path, capfd):
    run, file = tmp_path / "run", tmp_path / "a.html"
    with started("train", "CartPole-v1", "--seconds", 100, "--step-delay", 0.005, "--out", run):
        wait_until(lambda: metrics(run))
        assert ">running<" in yimpala.view(run, replay=False).html
    with (run / "metrics.jsonl").open("a") as torn:
        torn.write('{"env_st')
    yimpala.view(run, out=file)
    with opened(browser, file) as page:
        assert page.inner_text("#status") == "crashed"
        assert card(page, "steps") == (steps := metrics(run)[-1]["env_steps"])
        assert f"holds 0 of its {steps:,} steps" in page.inner_text("#unsaved")
    yimpala.evaluate(run, episodes=1)
    assert f"holds 0 of its {steps:,} steps" in capfd.readouterr().err
    (run / "metrics.jsonl").write_text("")
    yimpala.view(run, out=file, replay=False)
    with opened(browser, file) as page:
        assert card(page, "steps") == 0


def test_the_size_does_not_grow_with_the_run(run, report, tmp_path):
    shutil.copytree(run, long := tmp_path / "long")
    (long / "metrics.jsonl").write_text((run / "metrics.jsonl").read_text() * 1000)
    assert report.stat().st_size + len(yimpala.view(long, replay=False).html) < 500_000


@pytest.mark.parametrize(
    ("runs", "out", "message"),
    [
        (["nowhere"], None, "not a run folder"),
        ([".."], None, "The folders in it are runs"),
        ([""], "a.pdf", "must end in .html or .png"),
        ([""], "no/a.html", "folder that you can write to"),
        ([], None, "1 to 1000 runs"),
    ],
)
def test_bad_input_is_named(run, runs, out, message):
    with pytest.raises(yimpala.InputError, match=message):
        yimpala.view(*(run / name for name in runs), out=out and run / out)
