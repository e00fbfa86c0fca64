"""Options as TOML files: those that people write, and the one that a run stores."""

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import tomli_w

from ...core.arguments import tagged, untagged
from ...core.errors import InputError
from ...core.files import read_whole
from ...core.formats import Fields, Format
from ...core.options import declared
from ...learner.catalogue import OWN_OPTIONS
from .config import ARGUMENTS, Config

MAX_CONFIG_BYTES = 2**20


def _config_3(config: Fields) -> Fields:
    """Under Atari's preprocessing, format 2 counted the time limit in frames, four to a step."""
    arguments = config.get("env_args")
    frames = arguments.get("max_episode_steps") if isinstance(arguments, dict) else None
    if config.get("preprocess") != "atari" or type(frames) is not int or frames < 1:
        return config
    return config | {"env_args": config["env_args"] | {"max_episode_steps": -(-frames // 4)}}


# Format 2 only added options, and those say themselves what earlier runs had. Format 4 added tuples
# and this last table, without which a file that was cut short would still be valid TOML.
CONFIG_FORMAT = Format(dict, _config_3, dict)
_END, _ENDED_SINCE = "end", 4


def to_toml(config: Config, first: Collection[str] = ()) -> bytes:
    """A config as TOML that `read_options` reads back unchanged, with `first` options on top."""
    pairs = sorted(config, key=lambda pair: pair[0] not in first)
    values = {name: "none" if value is None else value for name, value in pairs}
    values |= {name: tagged(values[name]) for name in ARGUMENTS}
    return tomli_w.dumps({"format": CONFIG_FORMAT.version, **values, _END: {}}).encode()


def read_table(path: Path) -> dict[str, Any]:
    """The contents of a TOML file, without any migration or check of its keys."""
    data = read_whole(path, MAX_CONFIG_BYTES)
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def read_options(path: Path) -> dict[str, Any]:
    """The options in a TOML file, migrated to the present format."""
    return options_in(read_table(path), str(path))


def read_stored_options(path: Path) -> dict[str, Any]:
    """The options in a run's own file. None may be missing, or a default would change the task."""
    options = read_options(path)
    # Another algorithm's file may have been added since.
    foreign = (own for algo, own in OWN_OPTIONS.items() if algo != options.get("algo"))
    accounted_for = {*options, *(name for own in foreign for name in vars(own))}
    if lost := [name for name in Config.model_fields if name not in accounted_for]:
        raise InputError(
            f"{path} is cut short, or has lost options: {', '.join(lost):.100}. Copy it again."
        )
    return options


def options_in(table: dict[str, Any], path: str) -> dict[str, Any]:
    """The options in a file's table. Keys may be spelled as flags are, with dashes."""
    options = {key.replace("-", "_"): value for key, value in table.items()}
    if len(options) < len(table):
        twice = next(key for key in table if "-" in key and key.replace("-", "_") in table)
        raise InputError(f"{path} sets {twice} twice, once with underscores.")
    # A file that a person wrote names no format, and gets the newest defaults.
    version = options.setdefault("format", CONFIG_FORMAT.version)
    options = CONFIG_FORMAT.read(options, path)
    del options["format"]
    if (end := options.pop(_END, None)) is None and table.get("format", 0) >= _ENDED_SINCE:
        raise InputError(
            f"{path} is cut short: it lacks its last line, [{_END}]. Copy it again. If you have "
            "shortened it on purpose, put that line back."
        )
    if end:
        raise InputError(f"{path} has options after [{_END}]. Move them above its first table.")
    options |= {name: untagged(options[name]) for name in options.keys() & set(ARGUMENTS)}
    return with_later_options(options, version)


def with_later_options(options: Fields, version: int) -> Fields:
    """Add the options that came after this format, with the values that its runs behaved by."""
    later = {
        name: Config.model_fields[name].default if option.old is None else option.old
        for name, option in declared(Config).items()
        if option.since > version
    }
    # Files have lists, and stored options are compared with them.
    return {name: list(x) if isinstance(x, tuple) else x for name, x in later.items()} | options
