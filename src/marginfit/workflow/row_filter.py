"""Which rows of a table a fit can use."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from marginfit.core.types import Array
from marginfit.workflow.cells import is_missing, numbers


@dataclass(frozen=True)
class RowFilter:
    """The rows with a value in each required column, and some weight."""

    required: tuple[str, ...] = ()
    weights: str | None = None
    na: tuple[str, ...] = ()

    def usable(self, table: pa.Table) -> tuple[Array, dict[str | None, int]]:
        """Which rows pass, and how many of the others first lack each column (None: weight)."""
        usable = np.ones(table.num_rows, dtype=bool)
        reasons: dict[str | None, int] = {}
        for name in self.required:
            lacking = is_missing(table, name, self.na) & usable
            reasons[name] = int(np.count_nonzero(lacking))
            usable ^= lacking
        if self.weights is not None:
            weightless = (numbers(table, self.weights, self.na) == 0) & usable
            reasons[None] = int(np.count_nonzero(weightless))
            usable ^= weightless
        return usable, reasons

    def apply(self, table: pa.Table) -> tuple[pa.Table, dict[str | None, int]]:
        """As `usable`, with the rows themselves."""
        usable, reasons = self.usable(table)
        return table.filter(usable) if any(reasons.values()) else table, reasons
