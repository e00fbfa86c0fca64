"""Writes what follows from the options' declarations: the keywords for editors, and their table."""

import re
import typing
from pathlib import Path

from yimpala.core.options import Group, declared
from yimpala.learner.algorithm import algorithm_named
from yimpala.trainer.options.config import Config, choices
from yimpala.trainer.options.texts import value_text

FILE = Path(__file__).parents[1] / "api/keywords.py"
PAGE = Path(__file__).parents[1] / "docs/reference/options.md"
HEAD = '''"""The keywords of `train`, for editors. `python tests/keywords.py` writes this file."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict


class Options(TypedDict, total=False):
    """`yimpala train --help` describes each. Counts are floats, to allow 1e6."""

'''


def hint(kind):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Literal:
        return re.sub("'", '"', f"Literal{list(arguments)}")
    if origin is typing.Annotated:
        return hint(arguments[0])
    if arguments:
        return " | ".join(map(hint, arguments))
    return {int: "float", type(None): "None"}.get(kind, kind.__name__)


def text():
    return HEAD + "".join(
        f"    {name}: {option.keyword or hint(Config.model_fields[name].annotation)}\n"
        for name, option in declared(Config).items()
        if name != "env"
    )


INTRODUCTION = """<!-- `python tests/keywords.py` writes this page. -->

# Options

These are the options of `yimpala train`. In Python and in a TOML file, write them with underscores,
as in `batch_size`. A switch is turned off with `--no-`, as in `--no-native`, and `none` unsets an
option. The repeatable ones are `env_args`, `eval_env_args`, `wrappers` and `info` there.

A preset or the kind of task [may change a default](training.md#where-settings-come-from). The last
column says whether [`resume`](training.md#changing-a-run) can change the option.
"""


def row(name, option):
    field, words = Config.model_fields[name], ""
    flag = option.repeated or f"--{name.replace('_', '-')}"
    if values := choices(name):
        words += f" One of {', '.join(f'`{value}`' for value in values)}."
    if option.per_algorithm:
        heeding = (algo for algo in choices("algo") if name in algorithm_named(algo).options)
        words += f" Only for {', '.join(f'`{algo}`' for algo in heeding)}."
    unset = field.default in (None, "", (), {})
    default = "" if unset else value_text(field.default).strip("[]")
    meaning = re.sub(r"--[\w-]+|\w*module:[\w-]+", r"`\g<0>`", field.description) + words
    shown = "ENV" if name == "env" else flag
    return f"| `{shown}` | {default} | {meaning} | {'yes' if option.resumable else 'no'} |\n"


def page():
    head = "| Option | Default | Meaning | Resume |\n|---|---|---|---|\n"
    options = declared(Config).items()
    return INTRODUCTION + "".join(
        f"\n## {group.value}\n\n{head}"
        + "".join(row(name, option) for name, option in options if option.group is group)
        for group in Group
    )


if __name__ == "__main__":
    PAGE.write_text(page())
    FILE.write_text(text())
