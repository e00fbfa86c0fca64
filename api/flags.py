"""The config's fields as command-line options."""

import ast
import typing
from collections.abc import Callable, Iterable
from typing import Any, Literal

import click

from .core.errors import InputError
from .trainer.config import presets
from .trainer.config.options import STOPS, Config

Command = Callable[..., Any]

# Repeated flags are named in the singular.
_REPEATED = {"env_args": "--env-arg", "wrappers": "--wrapper"}
_LISTED_FIRST = ("algo", "mode", "actors", *STOPS, "seed", "hidden", "lr", "gamma", "batch_size")


def _argument(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise click.BadParameter(f"write NAME=VALUE, not {text!r}", param_hint="--env-arg")
    from .actors.envs.arguments import Word  # late, for a quick --help

    try:
        word = value in ("true", "false", "True", "False")
        return name, Word(value) if word else ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value
    except (TypeError, MemoryError, RecursionError) as error:
        raise InputError(f"Bad --env-arg {text!r:.60}: {error}. Quote it to pass text.") from None


def _option(name: str, defaults: bool) -> Callable[[Command], Command]:
    """Values stay text: the config parses and checks them, as it does a file's."""
    field, flag = Config.model_fields[name], "--" + name.replace("_", "-")
    if name in _REPEATED:
        text = f"{field.description} Repeatable."
        return click.option(_REPEATED[name], name, multiple=True, help=text)
    default = ",".join(map(str, field.default)) if name == "hidden" else field.default
    shown = f"  [{str(default).lower()}]" if defaults and default is not None else ""
    text = f"{field.description}{shown}"
    if field.annotation is bool:
        return click.option(f"{flag}/--no-{flag[2:]}", default=None, help=text)
    choices = typing.get_args(field.annotation)
    metavar = "|".join(choices) if typing.get_origin(field.annotation) is Literal else None
    metavar = metavar or ("TEXT" if str in (field.annotation, *choices) else "N")
    return click.option(flag, metavar=metavar, help=text)


def config_flags(names: Iterable[str], defaults: bool = True) -> Callable[[Command], Command]:
    """Give a command an option for each of these fields, whose help shows their `defaults`."""

    def decorate(command: Command) -> Command:
        for name in reversed(list(names)):
            command = _option(name, defaults)(command)
        return command

    return decorate


def training_flags(*without: str) -> Callable[[Command], Command]:
    """Give a command the options of `train`, less some."""

    def decorate(command: Command) -> Command:
        ordered = dict.fromkeys([*_LISTED_FIRST, *Config.model_fields])
        names = (name for name in ordered if name not in ("env", *without))
        command = config_flags(names)(command)
        command = click.option("--config", "file", metavar="FILE", help="A TOML file of options.")(
            command
        )
        text = f"Settings in place of the environment's own: {', '.join(presets.names())}."
        return click.option("--preset", metavar="NAME", help=text)(command)

    return decorate


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The options that the user typed."""
    options = {name: value for name, value in flags.items() if value not in (None, ())}
    if "env_args" in options:
        options["env_args"] = dict(map(_argument, options["env_args"]))
    return options
