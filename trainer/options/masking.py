"""Hides credentials and absolute paths in records, before anything is written from them."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import msgspec

Value = TypeVar("Value")

# How the name of a credential ends: token, api_key and dbPassword, but not max_tokens.
_CREDENTIAL = (
    r"(?:token|secret|passw(?:or)?d|passphrase|pwd|credentials?|auth(?:orization)?|cookie|"
    r"(?:api|access|account|secret|private|licen[cs]e)[_-]?key)"
)
# These may name a setting too, as obs_key does. They count if the value is no plain word or name.
_DOUBTFUL = r"(?:key|pass|sig(?:nature)?)"
_RANDOM = r"(?=[^\s'\"&;]*\d)[^\s'\"&;]{8}|[^\s'\"&;_]{20}"
_CREDENTIAL_NAME = re.compile(rf"[\w.-]*?{_CREDENTIAL}", re.IGNORECASE)
_DOUBTFUL_NAME = re.compile(rf"[\w.-]*?{_DOUBTFUL}", re.IGNORECASE)
# Inside a text: NAME=VALUE as in a query or a command, 'NAME': 'VALUE', or user:VALUE@host.
_IS = r"""(?:=['"]?|['"]: ['"])"""
_CREDENTIAL_IN_TEXT = re.compile(
    rf"(?:{_CREDENTIAL}{_IS}|{_DOUBTFUL}{_IS}(?={_RANDOM})|(?P<url>://[^\s/:@]*:)(?=[^\s/]+@))"
    r"""(?!\*\*\*)(?P<value>(?(url)[^\s/]+(?=@)|[^\s'"&;@)}]*[^\s'"&;@)}.,:]))""",
    re.IGNORECASE,
)
# A shorter value may stand elsewhere as a plain word. A shorter number is a setting.
_LEAST_DISTINCTIVE, _LEAST_NUMBER = 8, 1000
_NAME = r"""/(?:[^\s/'"`,;()<>:]|:(?!/))+"""


class Mask:
    """Replaces the credentials and absolute paths in records. Call it on each value to show.

    It is made from all the records of one page, so that values which differ still differ there.
    """

    def __init__(self, records: object, hide_paths: bool = True) -> None:
        leaves = list(_leaves(records))
        texts = [value for value, _ in leaves if isinstance(value, str)]
        secrets = {str(value) for value, is_secret in leaves if is_secret}
        secrets |= {x["value"] for text in texts for x in _CREDENTIAL_IN_TEXT.finditer(text)}
        self._secrets = {x: "***" + str(n) * (n > 1) for n, x in enumerate(sorted(secrets), 1)}
        self._secret = re.compile(_any_of(x for x in secrets if len(x) >= _LEAST_DISTINCTIVE))
        texts = list(map(self._without_secrets, texts))
        self._path = _path_pattern(texts) if hide_paths else re.compile(_any_of(()))
        self._paths = {_parts(x[0]) for text in texts for x in self._path.finditer(text)}

    def __call__(self, value: Value, is_secret: bool = False) -> Value:
        """A copy of a text, a container or a struct, with what is private replaced."""
        masked: Any = value
        if is_secret and _may_be_secret(value):
            masked = self._secrets.get(str(value), "***")
        elif isinstance(value, str):
            masked = self._path.sub(lambda x: self._shortest(x[0]), self._without_secrets(value))
        elif isinstance(value, Mapping):
            masked = {self(k): self(x, is_secret or _names_secret(k, x)) for k, x in value.items()}
        elif isinstance(value, list | tuple):
            masked = type(value)(self(part, is_secret) for part in value)
        elif isinstance(value, msgspec.Struct):
            fields = msgspec.structs.asdict(value).items()
            masked = msgspec.structs.replace(value, **{name: self(x) for name, x in fields})
        return masked  # type: ignore[no-any-return]

    def _without_secrets(self, text: str) -> str:
        """A text with each credential in it replaced by stars."""

        def hidden(found: re.Match[str]) -> str:
            return found[0].removesuffix(found["value"]) + self._secrets.get(found["value"], "***")

        text = self._secret.sub(lambda found: self._secrets[found[0]], text)
        return _CREDENTIAL_IN_TEXT.sub(hidden, text)

    def _shortest(self, path: str) -> str:
        """A path's last name, with as many folders as it takes to tell it from the other paths."""
        parts, count = _parts(path), 1
        others = self._paths - {parts}
        while count < len(parts) and any(other[-count:] == parts[-count:] for other in others):
            count += 1
        shown = "/".join(parts[-count:])
        return shown if shown.startswith("~") else f"…/{shown}"


def without_credentials(value: Value) -> Value:
    """A copy of a record with its credentials hidden. Paths stay, as the terminal needs them."""
    return Mask(value, hide_paths=False)(value)


def shareable(value: Value) -> Value:
    """A copy of one record with its credentials and paths hidden, for a page or a picture."""
    return Mask(value)(value)


def _leaves(value: object, is_secret: bool = False) -> Iterator[tuple[object, bool]]:
    """Each text and each credential in a record, and whether it is a credential."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.astuple(value)
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield key, False
            yield from _leaves(part, is_secret or _names_secret(key, part))
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _leaves(part, is_secret)
    elif _may_be_secret(value):
        yield value, is_secret


def _names_secret(key: object, value: object) -> bool:
    """Whether a key's name says that its value is a credential."""
    is_random = isinstance(value, str) and re.match(_RANDOM, value)
    return bool(
        (is_random and _DOUBTFUL_NAME.fullmatch(str(key))) or _CREDENTIAL_NAME.fullmatch(str(key))
    )


def _may_be_secret(value: object) -> bool:
    """Whether a value could be a credential: any text, or a long whole number."""
    return bool(value) if isinstance(value, str) else type(value) is int and value >= _LEAST_NUMBER


def _any_of(texts: Any) -> str:
    """A pattern for these very texts, the longest first. With none, it matches nothing."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def _path_pattern(texts: list[str]) -> re.Pattern[str]:
    """A pattern for the absolute paths in these texts.

    Only a value that is a path as a whole, the working folder and the home folder may hold spaces.
    """
    whole = (text for text in texts if re.fullmatch(r"/\w(?:(?!:/).)+", text))
    folders = (str(folder) for folder in (Path.cwd(), Path.home()) if folder != folder.parent)
    known = rf"(?:{_any_of({*whole, *folders})})(?![\w-]|\.\w)(?:{_NAME})*"
    return re.compile(
        rf"(?:(?<![\w./<>)\]…~-])(?:file://)?|(?<=:///))(?:{known}|(?:{_NAME}){{2,}})"
    )


def _parts(path: str) -> tuple[str, ...]:
    """The names in a path. The home folder is ~, since its name is the user's."""
    own, home = PurePosixPath(path.removeprefix("file://")), Path.home()
    in_home = home != home.parent and own.is_relative_to(home)
    return ("~", *own.relative_to(home).parts) if in_home else own.parts[1:]
