"""Writes options and their changes as text, for messages and pages."""

from collections.abc import Mapping
from typing import Any


def value_text(value: Any) -> str:
    """An option's value as it would be typed."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(value_text, value))}]"
    if isinstance(value, Mapping):
        return f"{{{arguments_text(value)}}}"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(getattr(value, "__name__", value))


def arguments_text(values: Mapping[str, Any]) -> str:
    """Values as NAME=VALUE, with spaces between them."""
    return " ".join(f"{name}={value_text(value)}" for name, value in values.items())


def flattened(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options with each argument of the environment as an entry of its own, env_args.NAME."""
    flat: dict[str, Any] = {}
    for name, value in options.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{key}": entry for key, entry in value.items()}
        else:
            flat[name] = value
    return flat


def change_text(options: Mapping[str, Mapping[str, Any]]) -> str:
    """What a resume has changed, from the `old` and the `new` value of each option."""
    old, new = (flattened({n: x[end] for n, x in options.items()}) for end in ("old", "new"))
    changed = [name for name in old | new if old.get(name) != new.get(name) and name != "task"]
    words = [f"{x} from {value_text(old.get(x))} to {value_text(new.get(x))}" for x in changed]
    explained = any(name.partition(".")[0] in ("env", "env_args") for name in changed)
    if "task" in old and not explained:
        words.append("the environment's code")
    return ", ".join(words)
