"""Small pieces of the sentences that notes and findings are made of."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from marginfit.stats.render import Heading, Part


def count(number: int, noun: str) -> str:
    """A number and its noun, as in "1 row" and "2,000 rows"."""
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def series(items: Iterable[str], most: int = 8) -> str:
    """Items joined as "a, b and c", cut short after `most` items."""
    shown = list(items)
    if len(shown) > most + 1:
        shown[most:] = [f"{len(shown) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def quoted(names: Iterable[object], most: int = 8) -> str:
    """A series of users' names. Quoting also escapes what a terminal would obey."""
    return series(map(repr, names), most)


def tally(rows: Mapping[str, int]) -> str:
    """A series of columns, each with a number of rows."""
    return series(f"{name!r} ({count(number, 'row')})" for name, number in rows.items())


def section(title: str, sentences: Sequence[str]) -> list[Part]:
    """A heading and a list, or nothing if the list is empty."""
    return [Heading(title), *(f"- {sentence}" for sentence in sentences)] if sentences else []


def moment(microseconds: float) -> str:
    """A time since 1970 in ISO form, without a time of day of zero."""
    return str(np.datetime_as_string(np.datetime64(int(microseconds), "us"), unit="auto"))
