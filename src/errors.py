"""The one error that users are meant to see."""

from collections.abc import Iterable


class CytolabError(ValueError):
    """Bad input or settings. The message is one line that names the cause and the remedy."""


def some_of(items: Iterable[object], most: int = 5) -> str:
    """The first few items for a message, and a count of the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
