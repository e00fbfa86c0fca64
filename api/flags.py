"""The config's fields as command-line options."""

import ast
import contextlib
import json
import re
import typing
from collections.abc import Callable, Iterable
from typing import Any

import click

from .core.errors import InputError
from .core.options import Group, declared
from .trainer.options.config import ARGUMENTS, Config, choices
from .trainer.planning.defaults import presets

Command = Callable[..., Any]

_OPTIONS = declared(Config)
trust_flag = click.option(
    "--trust", is_flag=True, help="Let a stored run or dataset call any code that it names."
)


class GroupedCommand(click.Command):
    """A command whose help has a section for each `Group`. Its own options join the first."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[Group, list[tuple[str, str]]] = {group: [] for group in Group}
        flags = (p for p in self.get_params(ctx) if isinstance(p, click.Option))
        for flag in sorted(flags, key=lambda flag: flag.name not in _OPTIONS):
            if line := flag.get_help_record(ctx):
                option = _OPTIONS.get(flag.name or "")
                sections[option.group if option else Group.COMMON].append(line)
        for group in filter(sections.get, sections):
            with formatter.section(group.value):
                formatter.write_dl(sections[group])


def _name_value(text: str, flag: str = "--env-arg") -> tuple[str, Any]:
    """Parse NAME=VALUE. The value is a Python literal, JSON, or else plain text."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise click.BadParameter(f"write NAME=VALUE, not {text!r}", param_hint=flag)
    from .trainer.options.env_args import Word  # late, for a quick --help

    try:
        word = value in ("true", "false", "True", "False")
        return name, Word(value) if word else ast.literal_eval(value)
    except (ValueError, SyntaxError):
        with contextlib.suppress(ValueError, RecursionError):
            if value.startswith(("{", "[")):  # JSON spells true and false otherwise
                return name, json.loads(value)
        return name, value
    except (TypeError, MemoryError, RecursionError) as error:
        raise InputError(f"Bad {flag} {text!r:.60}: {error}. Quote it to pass text.") from None


def _flag_for(name: str, defaults: bool, hidden: bool = False) -> Callable[[Command], Command]:
    """The click option of a config field. Values stay text, for the config to parse."""
    field, flag = Config.model_fields[name], "--" + name.replace("_", "-")
    if repeated := _OPTIONS[name].repeated:
        text = f"{field.description} Repeatable."
        return click.option(repeated, name, multiple=True, help=text, hidden=hidden)
    default = ",".join(map(str, field.default)) if type(field.default) is tuple else field.default
    shown = f"  [{str(default).lower()}]" if defaults and default not in (None, "") else ""
    text = f"{field.description}{shown}"
    if field.annotation in (bool, bool | None):
        return click.option(f"{flag}/--no-{flag[2:]}", default=None, help=text, hidden=hidden)
    is_text = str in (field.annotation, *typing.get_args(field.annotation))
    metavar = "|".join(choices(name)) or ("TEXT" if is_text else "N")
    return click.option(flag, metavar=metavar, help=text, hidden=hidden)


def config_flags(names: Iterable[str]) -> Callable[[Command], Command]:
    """Give a command an option for each of these fields, whose help shows its default."""

    def decorate(command: Command) -> Command:
        for name in reversed(list(names)):
            command = _flag_for(name, defaults=True)(command)
        return command

    return decorate


def resume_flags(command: Command) -> Command:
    """Give a command all options. The ones that a resume refuses are hidden from its help."""
    for name, option in reversed(_OPTIONS.items()):
        command = _flag_for(name, defaults=False, hidden=not option.resumable)(command)
    for flag in ("--preset", "--config"):
        command = click.option(flag, hidden=True)(command)
    return command


def training_flags(*without: str) -> Callable[[Command], Command]:
    """Give a command the options of `train`, except those that are named."""

    def decorate(command: Command) -> Command:
        names = (name for name in Config.model_fields if name not in ("env", *without))
        command = config_flags(names)(command)
        file_flag = click.option("--config", "file", metavar="FILE", help="A TOML file of options.")
        command = trust_flag(file_flag(command))
        text = f"Settings in place of the environment's own: {', '.join(presets.names())}."
        return click.option("--preset", metavar="NAME", help=text)(command)

    return decorate


def vary_flag(text: str) -> Callable[[Command], Command]:
    """Give a command `--vary`, as a dict from names to lists."""
    return click.option(
        "--vary",
        metavar="NAME=A,B",
        multiple=True,
        callback=_parse_vary,
        help=f"{text} Repeatable.",
    )


def _parse_vary(_context: object, _option: object, texts: Iterable[str]) -> dict[str, list[Any]]:
    """Parse each NAME=A,B of `--vary` into an option's name and its list of values."""
    vary: dict[str, list[Any]] = {}
    for text in texts:
        name, equals, listed = (part.strip() for part in text.partition("="))
        option, dot, argument = name.lstrip("-").partition(".")
        option = option.replace("-", "_")
        option = {"wrapper": "wrappers", "env_arg": "env_args"}.get(option, option)
        if not equals or (option == "env_args" and not argument):
            raise click.BadParameter(f"write NAME=A,B or env_args.NAME=A,B, not {text!r}")
        if (name := f"{option}{dot}{argument}") in vary:
            raise click.BadParameter(f"{name} comes twice. Give all its values at once")
        values: list[Any] = _split_at_commas(listed)
        if argument:
            values = [_name_value(f"{argument}={value}")[1] for value in values]
        elif option in _OPTIONS and _OPTIONS[option].repeated:  # each value is a list of its own
            values = list(map(_parse_list, values))
        vary[name] = values
    return vary


def _parse_list(text: str) -> list[str]:
    """The items of [A,B], of a single A, or of `none`, which has no items."""
    return [] if text == "none" else _split_at_commas(re.sub(r"^\[(.*)]$", r"\1", text))


def _split_at_commas(text: str) -> list[str]:
    """Split a text at the commas that are outside any brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The options that the user typed, from click's values of all flags."""
    options = {name: value for name, value in flags.items() if value not in (None, ())}
    for name in options.keys() & set(ARGUMENTS):
        texts, flag = options[name], _OPTIONS[name].repeated or ""
        options[name] = "none" if texts == ("none",) else dict(_name_value(x, flag) for x in texts)
    return options
