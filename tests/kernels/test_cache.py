"""The kernel cache never serves the wrong code, and does not grow without end."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
from helpers import WITH_TOYS

from yimpala.kernels.caching import cache
from yimpala.kernels.caching import folder as cache_folder
from yimpala.kernels.jit import kernel


def add_marker(x):
    return x + 0x1122334455667788


@pytest.fixture
def folder(tmp_path, monkeypatch):
    own = tmp_path / "yimpala" / ("0" * 16)
    monkeypatch.setattr(cache, "cache_folder", lambda: own)
    return own


def anew(x, function=add_marker):
    """The result of a kernel as a new process would get it, and whether that compiled it."""
    entry = kernel(function).entry
    return entry(x), bool(entry.stats.cache_misses)


def test_a_changed_byte_of_machine_code_is_noticed(folder):
    assert [anew(0), anew(0)] == [(0x1122334455667788, True), (0x1122334455667788, False)]
    [file] = folder.iterdir()
    marker, content = (0x1122334455667788).to_bytes(8, "little"), file.read_bytes()
    if marker not in content:
        pytest.skip("this processor's instructions hold a constant in pieces")
    file.write_bytes(content.replace(marker, bytes(8)))
    assert [anew(0), anew(0)] == [(0x1122334455667788, True), (0x1122334455667788, False)]


def test_the_code_for_another_signature_is_not_taken(folder):
    anew(0), anew(0.0)
    first, second = folder.iterdir()
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])
    assert [anew(1), anew(1.0)] == [(add_marker(1), True), (add_marker(1.0), True)]


def test_saves_at_the_same_time_lose_nothing(folder):
    entry = kernel(add_marker).entry
    entry(1), entry(1.0)
    for file in folder.iterdir():
        file.unlink()
    with ThreadPoolExecutor(4) as pool:
        saves = 4 * list(entry.overloads.items())
        list(pool.map(lambda save: entry._cache.save_overload(*save), saves))
    assert [anew(1), anew(1.0)] == [(add_marker(1), False), (add_marker(1.0), False)]
    assert len(list(folder.iterdir())) == 2


def test_kernels_from_one_factory_are_kept_apart(folder):
    def adding(amount):
        return lambda x: x + amount

    results = [anew(0, adding(amount)) for amount in (1, 2, 1)]
    assert results == [(1, True), (2, True), (1, False)]


def test_kernels_from_one_factory_have_their_own_names_in_machine_code(folder):
    """Forks number their functions alike, so only the name can tell two of theirs apart."""

    def adding(amount):
        return lambda x: x + amount

    names = [kernel(adding(amount)).addressed.py_func.__qualname__ for amount in (1, 2, 1)]
    assert names[0] == names[2] != names[1]


def test_a_process_whose_sources_were_replaced_leaves_the_cache_alone(folder, monkeypatch):
    anew(0)
    source = folder.parent / "source.py"
    source.write_text("old")
    monkeypatch.setattr(cache_folder, "_SOURCES", [source])
    monkeypatch.setattr(cache_folder, "_DATES", cache_folder._dates([source]))
    assert anew(0) == (add_marker(0), False)
    source.write_text("upgraded")
    assert [anew(0), anew(0.0)] == [(add_marker(0), True), (add_marker(0.0), True)]
    assert len(list(folder.iterdir())) == 1


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (cache_folder, "CPU_FEATURES", "+sse2"),
        (numba.config, "CPU_NAME", "another"),
        (numba.config, "OPT", 0),
        (numba.config, "BOUNDSCHECK", 1),
        (numba.config, "USING_SVML", "another"),
        (cache_folder.llvmlite, "__version__", "0"),
        (cache_folder.np, "__version__", "0"),
    ],
)
def test_each_processor_and_compiler_has_its_own_folder(monkeypatch, owner, name, value):
    before = cache_folder._folder_name()
    monkeypatch.setattr(owner, name, value)
    assert cache_folder._folder_name() != before


def test_numba_still_has_these_settings():
    assert all(hasattr(numba.config, name) for name in cache_folder._NUMBA_SETTINGS)


def aged(file, days, size=1):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(bytes(size))
    os.utime(file, (time.time() - days * 86_400,) * 2)
    return file


def test_the_first_save_deletes_what_is_long_unused_and_nothing_else(folder):
    base = folder.parent
    unused = [aged(base / name, 31) for name in ("a" * 16 + "/a.nbc", "b" * 16 + "/in/b.nbi")]
    kept = [aged(base / ("c" * 16) / "c.nbc", 29), aged(folder / "own.nbc", 99)]
    kept += [aged(base / "kernels/theirs.nbc", 99), aged(base / ("d" * 16) / "notes.txt", 99)]
    (base / ("e" * 16)).symlink_to(base / "kernels")
    anew(0)
    assert all(file.exists() for file in kept)
    assert not any(file.parent.exists() for file in unused)
    assert not (base / ("b" * 16)).exists()


def test_beyond_its_size_the_least_recently_used_go(folder, monkeypatch):
    anew(0)
    [used] = folder.iterdir()
    os.utime(used, (0, 0))
    anew(0)
    others = [aged(folder / f"{days}.nbc", days, 100) for days in (1, 2, 3)]
    monkeypatch.setattr(cache_folder, "KEPT_BYTES", used.stat().st_size + 150)
    cache_folder.prune(folder)
    assert set(folder.iterdir()) == {used, others[0]}


@pytest.mark.slow
def test_a_damaged_kernel_cache_is_made_again(tmp_path):
    script = (
        "import numpy as np; from yimpala.learner.normalisation.statistics import Statistics as S;"
    )
    script += "print(S.empty(1).including(np.float32([[1], [3]]), np.ones(1)).table[1])"
    variables = WITH_TOYS | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for pattern in ("none", "*.nbc"):
        for file in tmp_path.rglob(pattern):
            file.write_bytes(b"")
        done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True)
        assert (done.stdout, done.stderr) == (b"[2.]\n", b"")
        assert [file.stat().st_size > 0 for file in tmp_path.rglob("*.nb?")] == [True] * 2
