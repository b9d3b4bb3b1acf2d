"""A table that can locate each of its rows in the source, and the record of what a read left out."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from bcorle_core.errors import InputError

UNNAMED = "\0"
"""The prefix of a column whose header cell is empty, such as the index that pandas and R write."""


@dataclass
class ReadReport:
    notes: list[str] = field(default_factory=list)
    excluded_rows: Counter[str] = field(default_factory=Counter)
    """The number of rows left out, by reason."""

    def record_exclusion(self, row_count: int, reason: str, detail: str = "") -> None:
        if row_count:
            self.excluded_rows[reason] += row_count
            self.notes.append(f"Left out {row_count:,} row{'s' * (row_count > 1)}: {reason}. {detail}".strip())


@dataclass(frozen=True)
class SourceTable:
    """One file or frame, or several files with the same columns."""

    cells: pl.LazyFrame
    files: dict[str, int]
    """Each file's name and row count, in order."""
    row_numbers: np.ndarray | None = None
    """For CSV and Excel, each row's number as a spreadsheet displays it."""
    delimiter: str | None = None
    exported_through: int = 0
    """For an export directory, the Unix time up to which it has every outcome."""

    def __len__(self) -> int:
        return sum(self.files.values())

    @property
    def name(self) -> str:
        return next(iter(self.files))

    @cached_property
    def schema(self) -> pl.Schema:
        return self.cells.collect_schema()

    def read_columns(self, names: Sequence[str], max_rows: int | None = None) -> pl.DataFrame:
        try:
            return self.cells.select(pl.selectors.by_name(names)).slice(0, max_rows).collect()
        except (pl.exceptions.PolarsError, OSError) as error:
            raise create_read_error(self.name, error) from error

    def load_cells(self) -> SourceTable:
        """The same table, in memory."""
        return replace(self, cells=self.read_columns(self.schema.names()).lazy())

    def read_column(self, name: str) -> pl.Series:
        return self.read_columns([name]).to_series()

    def locate_row(self, index: int) -> str:
        ends = np.cumsum(list(self.files.values()))
        name = list(self.files)[file_index := int(np.searchsorted(ends, index, side="right"))]
        number = index - ends[file_index] + self.files[name] + 1
        return f"{name}, row {number if self.row_numbers is None else self.row_numbers[index]}"

    def reject_cells(self, column: pl.Series, is_invalid: pl.Series | np.ndarray, problem: str) -> None:
        """Raises for the first invalid cell of `column`, if any. In the message, `problem` follows its value."""
        indices = pl.Series(is_invalid).arg_true()
        if len(indices):
            value = column[indices[0]]
            text = "an empty cell" if value in (None, "") else repr(str(value)[:60])
            others = f" (and {len(indices) - 1:,} more)" if len(indices) > 1 else ""
            raise InputError(f"{self.locate_row(indices[0])}{others}, column {column.name!r}: {text} {problem}")


def create_read_error(name: str, error: Exception) -> InputError:
    cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0][:200]
    return InputError(f"{name} cannot be read ({cause}). Check the path, or save it again as CSV, Parquet or Excel.")


@lru_cache(maxsize=20_000)
def normalize_name(name: str) -> str:
    """Maps `User ID`, `userId` and `user_id` to the same string."""
    return re.sub(r"[\s_\-.\u200b\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def format_names(names: Iterable[str], max_count: int = 12) -> str:
    named = [name[:80] for name in names if not name.startswith(UNNAMED)]
    return ", ".join(named[:max_count]) + (f" and {len(named) - max_count:,} more" if len(named) > max_count else "")
