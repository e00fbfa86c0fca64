import json

import pytest
from helpers import RELEASES, error_of

from yimpala.experiments.analysis.results import read_results


def read_edited(tmp_path, release, **changes):
    stored = json.loads((RELEASES / release / "bench/bench.json").read_text())
    (tmp_path / "bench.json").write_text(json.dumps(stored | changes))
    return read_results(tmp_path / "bench.json")


@pytest.mark.parametrize(
    ("labels", "folders"),
    [
        (["lr=0.1", "lr=1"], ["lr-0.1", "lr-1"]),
        (["g=1", "g=-1"], []),
        (["data=/home/a/x.csv", "data=y.csv"], []),
    ],
)
def test_an_old_bench_gets_its_folders_unless_their_names_are_unfit(tmp_path, labels, folders):
    results = read_edited(tmp_path, "0.2.0", variants={label: {} for label in labels})
    assert list(results.folders.values()) == folders


def test_a_stored_folder_name_cannot_lead_elsewhere(tmp_path):
    assert "is damaged" in error_of(read_edited, tmp_path, "0.3.0", folders={"sync": "../x"})
