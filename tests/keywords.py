"""Writes api/keywords.py from the options' declarations. An editor cannot run code to find them."""

import re
import typing
from pathlib import Path

from yimpala.core.options import declared
from yimpala.trainer.options.config import Config

FILE = Path(__file__).parents[1] / "api/keywords.py"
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


if __name__ == "__main__":
    FILE.write_text(text())
