"""User ids: text that must identify the same user in every file, and at the service."""

from collections.abc import Sequence

import polars as pl

from bcorle_core.errors import InputError
from bcorle_core.hashing import hash_user_ids
from bcorle_training.data.columns import LogTable
from bcorle_training.data.io.layout import TOTAL_LABEL
from bcorle_training.data.io.parsing import MAX_EXACT_FLOAT, map_distinct, to_text

_PLACEHOLDERS = r"^(|NULL|null|\(null\)|\\{1,2}N|NaN|nan|<NA>|None|undefined|#N/A|#[A-Z/0]+[!?]|(?i:guest|anonymous))$"
_ROUNDED = "is an id that was rounded by being stored as a number. Export the ids again, as text."
_INVALID_IDS = {
    _PLACEHOLDERS: "is no user id. Fill in the id, or remove the rows of anonymous users.",
    r"^\d([.,]\d+)?[Ee]\+\d\d$": _ROUNDED,
    TOTAL_LABEL: "labels a row of totals. Remove that row.",
}


def read_ids(table: LogTable, role: str) -> pl.Series:
    """The column as text, without the padding, Excel's ="..." wrapper or the ".0" that exporting tools add."""
    column = table.read_role(role)
    if table.export_format:
        return to_text(column)
    if column.dtype.is_float():
        limit = 2**24 if column.dtype == pl.Float32 else MAX_EXACT_FLOAT
        table.source.reject_cells(column, column.fill_nan(None).abs() >= limit, _ROUNDED)
    ids = to_text(column).str.strip_chars()
    if ids.str.contains_any(['="', ".0"]).any():
        ids = ids.str.replace('^="(.*)"$', "${1}").str.replace(r"^(-?\d+)\.0+$", "${1}")
    return ids


def read_user_ids(tables: Sequence[LogTable]) -> pl.Series:
    """The validated id of every row, null in a table without a user column."""
    ids = [_read_table_user_ids(table) for table in tables]
    if len(tables) > 1 and not all(table.export_format for table in tables):
        _require_consistent_ids(tables, ids)
    return pl.concat(ids)


def read_user_hashes(tables: Sequence[LogTable]) -> pl.Series:
    """UInt64 `hash_user_id` of `read_user_ids`."""
    return map_distinct(read_user_ids(tables), lambda distinct: pl.Series(hash_user_ids(distinct.to_list())))


def canonicalize_ids(ids: pl.Series) -> pl.Series:
    """Removes the differences that tools introduce: letter case, a UUID's hyphens, and leading zeros."""
    uuid = r"^([0-9a-f]{8})-([0-9a-f]{4})-([0-9a-f]{4})-([0-9a-f]{4})-([0-9a-f]{12})$"
    return ids.str.to_lowercase().str.replace(uuid, "${1}${2}${3}${4}${5}").str.strip_chars_start("0")


def _read_table_user_ids(table: LogTable) -> pl.Series:
    if "user" not in table.roles:
        return pl.repeat(None, len(table.source), dtype=pl.String, eager=True)
    ids = read_ids(table, "user").fill_null("")
    if not table.export_format and ids.str.contains("|".join(f"(?:{pattern})" for pattern in _INVALID_IDS)).any():
        for pattern, problem in _INVALID_IDS.items():
            table.source.reject_cells(ids, ids.str.contains(pattern), problem)
    return ids


def _require_consistent_ids(tables: Sequence[LogTable], ids: list[pl.Series]) -> None:
    """Rejects files that spell the same ids differently, such as 007 and 7."""
    rows = pl.concat(column.unique().to_frame("id").with_columns(table=index) for index, column in enumerate(ids))
    rows = rows.drop_nulls().with_columns(key=canonicalize_ids(pl.Series(rows["id"].drop_nulls())))
    # Two spellings within one file are two users.
    is_conflict = (pl.col("id").n_unique() > 1) & (pl.col("table").n_unique() == pl.len())
    conflicts = rows.group_by("key").agg(is_conflict.alias("is_conflict")).filter("is_conflict")["key"]
    if len(conflicts) > 0.01 * rows["key"].n_unique():
        examples = rows.filter(key=conflicts.min()).unique("id").sort("table").head(2)
        first, second = (f"{text!r} in {tables[index].source.name}" for text, index, _ in examples.rows())
        raise InputError(
            f"{len(conflicts):,} user ids are spelled in two ways, such as {first} and {second}. "
            "Export the ids of both as the same text."
        )
