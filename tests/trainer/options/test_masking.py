"""What is shared holds no credential and no absolute path, and is otherwise as it was."""

from pathlib import Path

import pytest

from yimpala.trainer.options.masking import shareable, without_credentials


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("init=/data/ann/runs/a, and 'x/y'", "init=…/a, and 'x/y'"),
        ('File "/opt/ann/sim.py", line 3', 'File "…/sim.py", line 3'),
        (["/ann/my data/2026/a.csv", "at /ann/my data/2026/a.csv."], ["…/a.csv", "at …/a.csv."]),
        (["/ann/2025/p.csv", "/ann/2026/p.csv"], ["…/2025/p.csv", "…/2026/p.csv"]),
        ([f"{Path.home()}/p.csv", "/ann/p.csv"], ["~/p.csv", "…/ann/p.csv"]),
        (
            {"token": "abc", "max_tokens": 4096, "obs_key": "a"},
            {"token": "***", "max_tokens": 4096, "obs_key": "a"},
        ),
        (
            {"a": {"dbPassword": 123456}, "auth": ("me", "pw")},
            {"a": {"dbPassword": "***"}, "auth": ("***2", "***3")},
        ),
        (
            [{"api_key": "k1"}, {"api_key": "k2"}, "--env-arg api_key=k2 --steps 9"],
            [{"api_key": "***"}, {"api_key": "***2"}, "--env-arg api_key=***2 --steps 9"],
        ),
        (
            [{"secret": "open sesame"}, "refused 'open sesame'"],
            [{"secret": "***"}, "refused '***'"],
        ),
        (
            "postgres://ann:pw@db:5432/x?token=t0k&a=1",
            "postgres://ann:***@db:5432/x?token=***2&a=1",
        ),
        (
            {"OPENAI_KEY": "sk4abcdefg", "db_pass": "hunter222", "key": "C_major"},
            {"OPENAI_KEY": "***2", "db_pass": "***", "key": "C_major"},
        ),
        ("pg://ann:p@w@db/x?sig=a1b2c3d4e5", "pg://ann:***2@db/x?sig=***"),
        (
            ["sqlite:////srv/ann/x.db", "/ann/a.csv:/ann/b.csv"],
            ["sqlite:///…/x.db", "…/a.csv:…/b.csv"],
        ),
        ("Login(password='pw')", "Login(password='***')"),
        ("train(env_args={'token': 'abc'})", "train(env_args={'token': '***'})"),
    ],
)
def test_private_values_are_masked_and_stay_distinct(given, shown):
    assert shareable(given) == shown == shareable(shown)


@pytest.mark.parametrize(
    "given",
    [
        "ALE/Pong-v5 at 5 steps/s / 2",
        "https://example.org/a/b http://localhost:80/a/b",
        {"secret": 7, "info": {"token": 3.5}, "monkey": "bananas", "use_auth": True},
    ],
)
def test_all_else_stays(given):
    assert shareable(given) == given


def test_the_terminal_keeps_the_paths():
    given = {"data": "/ann/p.csv", "token": "abc"}
    assert without_credentials(given) == given | {"token": "***"}
