"""Reading a run's metrics file."""

import json
import tracemalloc

import pytest

import yimpala


@pytest.mark.parametrize(
    ("saved", "lost"),
    [
        (lambda data: data[:-20], 1),
        (lambda data: data[:-1], 0),
        (lambda data: data.replace(b"\n", b"\r\n"), 0),
        (lambda data: b"\xef\xbb\xbf" + data + b"\n", 0),
    ],
    ids=["cut", "no newline", "crlf", "bom"],
)
def test_resume_takes_the_metrics_as_they_were_saved(train, saved, lost):
    run = train(mode="sync", batch_size=256, steps=5 * 256, csv=True)
    file = run.path / "metrics.jsonl"
    file.write_bytes(saved(file.read_bytes()))
    yimpala.resume(run, steps=7 * 256, progress=False)
    expected = [*range(1, 6 - lost), 6, 7]
    lines = file.read_text("utf-8-sig").splitlines()
    assert [line.count('"updates"') + line.endswith("}") for line in lines] == [2] * len(expected)
    assert [json.loads(line)["updates"] for line in lines] == expected
    assert len((run.path / "metrics.csv").read_text().splitlines()) == 1 + len(expected)
    assert f'"updates": {expected}' in yimpala.view(run, replay=False).html


@pytest.mark.slow
def test_long_metrics_are_streamed(train):
    def peak(function, *arguments, **options):
        tracemalloc.start()
        try:
            function(*arguments, **options)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    run = train(steps=1, csv=True)
    yimpala.view(run, replay=False)
    file = run.path / "metrics.jsonl"
    file.write_bytes(file.read_bytes() * 20_000)
    assert peak(yimpala.view, run, replay=False) < file.stat().st_size
    assert peak(yimpala.resume, run, progress=False) < file.stat().st_size
