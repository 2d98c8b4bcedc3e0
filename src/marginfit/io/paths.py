"""The files behind a name, a folder or a glob."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from marginfit.core.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Iterable[PathLike]

STANDARD_INPUT = "-"
SAMPLE_PREFIX = "sample:"
_TABLE_NAME = re.compile(r"(?i).*\.(csv|tsv|parquet|pq)(\.(gz|bz2|zst))?")


def find_files(source: Paths) -> list[str]:
    """The files that `source` names. Folders and globs come in natural order: 2 before 10."""
    if not isinstance(source, str | os.PathLike):
        if files := [file for entry in source for file in find_files(entry)]:
            return files
        raise InputError("No file was named.")
    name = os.path.expanduser(source)
    if name == STANDARD_INPUT or name.startswith(SAMPLE_PREFIX):
        return [name]
    if os.path.isdir(name):
        inside = (path.relative_to(name) for path in Path(name).rglob("*") if path.is_file())
        shown = [path for path in inside if not any(p[0] in "._" for p in path.parts)]
        if files := [os.path.join(name, p) for p in shown if _TABLE_NAME.fullmatch(p.name)]:
            return sorted(files, key=_natural_order)
        raise InputError(f"The folder {name} holds no CSV, TSV or Parquet file.")
    if os.path.exists(name):
        return [name]
    if matches := glob.glob(name, recursive=True):
        files = [match for match in matches if not os.path.isdir(match)] or find_files(matches)
        return sorted(set(files), key=_natural_order)
    if re.search(r"[*?]", name):
        raise InputError(f"No file matches {name}.")
    raise InputError(f"There is no file {name}. Check its name and folder.")


def _natural_order(path: str) -> list[object]:
    parts = re.split(r"([0-9]+)", path)
    return [[int(part) if i % 2 else part for i, part in enumerate(parts)], path]
