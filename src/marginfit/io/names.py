"""Column names: made unique, and found again as people type them."""

import unicodedata
from collections.abc import Iterable, Sequence


def tidy_name(name: str) -> str:
    """A name in composed Unicode, with single spaces and none around it."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def find_name(wanted: str, names: Sequence[str]) -> str | None:
    """The name that is `wanted`, or else the only one that is so in another letter case."""
    if wanted in names:
        return wanted
    key = tidy_name(wanted).casefold()
    matches = [name for name in names if tidy_name(name).casefold() == key]
    return matches[0] if len(matches) == 1 else None


def find_names(wanted: Iterable[str], names: Sequence[str]) -> dict[str, str]:
    """For each of `wanted` that `find_name` finds, the name in `names` and the wanted one."""
    exact = set(names)
    found = {name: find_name(name, names) if name not in exact else name for name in wanted}
    # An exact match outranks another name's match in a different case.
    return {have: want for want, have in found.items() if have} | {
        name: name for name in found if name in exact
    }


def unique_names(header: Sequence[str]) -> tuple[list[str], list[str]]:
    """Distinct names for a header's cells, and a note if some were repeated.

    An empty cell is named after its position, and repeats of `x` become `x_2`, `x_3`, ...
    """
    given = [tidy_name(cell) or f"column{index + 1}" for index, cell in enumerate(header)]
    taken, copies, names = set(given), dict.fromkeys(given, 0), []
    for name in given:
        copies[name] += 1
        unique = name
        while copies[name] > 1 and (unique := f"{name}_{copies[name]}") in taken:
            copies[name] += 1
        taken.add(unique)
        names.append(unique)
    renamed = [new for old, new in zip(given, names, strict=True) if old != new]
    if not renamed:
        return names, []
    return names, [f"{len(renamed)} repeated column names were numbered, such as {renamed[0]!r}."]
