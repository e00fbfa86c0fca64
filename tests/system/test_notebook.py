import pytest
from helpers import ROOT

pytestmark = pytest.mark.slow
nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")
pytest.importorskip("imageio_ffmpeg")

EXAMPLE = ROOT / "examples" / "notebook.ipynb"

# The stop button sends SIGINT to the kernel's process group.
INTERRUPTED = """
import os, signal

try:
    stop = lambda row: row["updates"] == 3 and os.kill(os.getpid(), signal.SIGINT)
    yimpala.train("CartPole-v1", out="stopped", callback=stop)
except KeyboardInterrupt:
    print("solved after the interrupt:", yimpala.resume("stopped").summary["solved"])
"""


def test_the_example_runs_and_a_cell_can_be_interrupted(tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    notebook = nbformat.read(EXAMPLE, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(INTERRUPTED))
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = str([cell.get("outputs") for cell in notebook.cells])
    for expected in ("Solved after", "<iframe", "id=&quot;cartpole", "<video", "interrupt: True"):
        assert expected in outputs
