"""The typed keywords of `train`, and its help."""

import typing

import keywords
from helpers import cli_in_process

from yimpala.keywords import Options
from yimpala.trainer.options.config import Config


def test_the_typed_keywords_and_the_help_follow_the_config():
    assert keywords.FILE.read_text() == keywords.text(), "run `python tests/keywords.py`"
    assert list(typing.get_type_hints(Options)) == [
        name for name in Config.model_fields if name != "env"
    ]
    text = cli_in_process("train", "--help").stdout
    assert text.index("Common options:") < text.index("--out") < text.index("Simulation:")
