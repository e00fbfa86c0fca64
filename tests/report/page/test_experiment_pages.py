"""The pages of benches and searches, on a desktop and on a phone."""

import json
import shutil

import pytest
from browser_pages import CUT_OFF, DESKTOP, PHONE, opened, until

import yimpala
from yimpala.experiments.analysis.results import read_results
from yimpala.experiments.benches import bare_rate
from yimpala.report.content import bench_table

pytestmark = pytest.mark.slow
on_both = pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
QUIET = {"progress": False}


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """Each has moved since it was made."""
    pytest.importorskip("optuna")
    home, how = tmp_path_factory.mktemp("studies"), {"seeds": 1, "steps": 1e4, **QUIET}
    own = {"scaling": {"actors": [1, 2, 4]}, "modes": {}, "throughput": {}}
    own["compare"] = {"vary": {"hidden": [[8], [8, 8, 8]]}, "baseline": "random", "jobs": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bare_rate, "_BARE_SECONDS", 0.05)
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
