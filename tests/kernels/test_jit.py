import shutil
from pathlib import Path

from yimpala.kernels.jit import source_hash

ROOT = Path(__file__).parents[2]


def test_an_edit_to_any_kernels_file_changes_the_cache(tmp_path):
    folders = [init.parent for init in ROOT.glob("*/__init__.py")]
    for folder in folders:
        shutil.copytree(folder, tmp_path / folder.name)
    files = [file for file in tmp_path.rglob("*.py") if "kernel\ndef " in file.read_text()]
    files.append(tmp_path / "learner/new/deep/module.py")
    files[-1].parent.mkdir(parents=True)
    hashes = {source_hash(tmp_path)}
    for file in files:
        file.write_text("edited")
        hashes.add(source_hash(tmp_path))
    assert len(hashes) == len(files) + 1 > 10
