"""The versions of a kind of stored file, and the way from each to the next."""

from collections.abc import Callable
from typing import Any

from .errors import InputError

Fields = dict[str, Any]


class FormatError(InputError):
    """Data that is sound, but that another release wrote."""


class Format:
    """A kind of stored file and its migrations. Its version is 1, plus one for each migration."""

    def __init__(self, *migrations: Callable[[Fields], Fields]) -> None:
        self._migrations = migrations
        self.version = 1 + len(migrations)

    def check(self, version: object, name: str) -> None:
        """Refuse a version that this release cannot read."""
        if type(version) is not int or not 1 <= version <= self.version:
            raise FormatError(
                f"{name} has format {version!r}, but this yimpala reads up to format "
                f"{self.version}. Upgrade yimpala to open it."
            )

    def upgrade(self, fields: Fields, version: int) -> Fields:
        """Migrate the fields of a checked version to the newest."""
        for migrate in self._migrations[version - 1 :]:
            fields = migrate(fields)
        return fields

    def read(self, fields: Fields, name: str) -> Fields:
        """Check and migrate the fields of a text file, whose version is its `format` key."""
        self.check(fields.get("format"), name)
        try:
            return self.upgrade(fields, fields["format"]) | {"format": self.version}
        except (AttributeError, LookupError, TypeError) as error:
            raise InputError(f"{name} is damaged: {error}") from None
