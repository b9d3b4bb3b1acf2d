"""Parses and encodes a log's features, a few columns at a time so that a wide Parquet log is never fully in memory."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from bcorle_core.features import MISSING_LEVELS, Feature, FeatureEncoder, FeatureKind, normalize_level
from bcorle_core.hashing import hash_to_uniform, hash_user_ids
from bcorle_training.data.columns import LogTable, OpenedLog, find_column
from bcorle_training.data.io.parsing import SAMPLE_ROWS, is_mostly_words, map_distinct, parse_booleans, to_text
from bcorle_training.data.io.source_table import format_names, normalize_name

_COLUMNS_PER_BATCH = 16
_ROWS_PER_BLOCK = 32_768
_MAX_CACHED_CELLS = 100_000_000
_MAX_CODES = 20
"""A column with some words and at most this many distinct numbers, such as 1, 2 and 3+, is categorical."""


class FeatureColumn(NamedTuple):
    kind: FeatureKind
    values: pl.Series
    """Float64, or an Enum of normalized levels for a category. Null is missing."""


class FeatureReader:
    def __init__(self, log: OpenedLog, kinds: Mapping[str, FeatureKind | None]) -> None:
        """`kinds` has each feature's name, with its kind if a policy has fixed it."""
        self._tables, self._kinds = log.tables, kinds
        self._columns = [_match_columns(table, kinds) for table in log.tables]
        self._cache: dict[str, FeatureColumn] = {}
        self._is_cached = len(kinds) * log.row_count <= _MAX_CACHED_CELLS
        for table, columns in zip(log.tables, self._columns, strict=True):
            if absent := [name for name in kinds if name not in columns]:
                if kinds[absent[0]] and not table.export_format:
                    hint = f"The policy needs {format_names(absent)}; an empty column counts as missing."
                    raise table.create_missing_column_error(absent[0], hint)
                log.report.notes.append(f"{table.source.name} lacks {format_names(absent)}, which count as missing.")

    def read_features(self, names: Sequence[str]) -> Iterator[FeatureColumn]:
        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
            for batch in batched(names, _COLUMNS_PER_BATCH, strict=False):
                frames = [
                    table.source.read_columns([columns[n] for n in batch if n in columns and n not in self._cache])
                    for table, columns in zip(self._tables, self._columns, strict=True)
                ]
                yield from pool.map(partial(self._get_column, frames), batch)

    def encode_features(
        self, features: Sequence[Feature], rows: np.ndarray | None = None, order: Literal["C", "F"] = "C"
    ) -> np.ndarray:
        """float16 [rows, width], equal to what `FeatureEncoder(features)` returns. By default, for all rows.

        The memory `order` "F" is faster to write, and slower to sample rows from.
        """
        owners = FeatureEncoder(features).feature_indices
        row_count = sum(len(table.source) for table in self._tables) if rows is None else len(rows)
        encoded = np.zeros((row_count, len(owners)), dtype=np.float16, order=order)
        selection, row_indices = slice(None) if rows is None else rows, np.arange(row_count)

        def encode_column(index: int, column: FeatureColumn) -> None:
            encoder, targets = FeatureEncoder([features[index]]), np.flatnonzero(owners == index)
            if column.kind == "category":
                # Each level sets at most one input, so only the distinct levels are encoded.
                levels = get_levels(column.values)
                table = encoder(np.array([*map(features[index].get_code, levels), np.nan])[:, None])
                codes = column.values.to_physical().fill_null(len(levels)).to_numpy()[selection]
                encoded[row_indices, targets[table.argmax(axis=1)][codes]] = table.max(axis=1)[codes]
                return
            starts = range(0, len(column.values), _ROWS_PER_BLOCK)
            blocks = [encoder(column.values.slice(start, _ROWS_PER_BLOCK).to_numpy()[:, None]) for start in starts]
            for target, values in zip(targets, np.concatenate(blocks).T, strict=True):
                encoded[:, target] = values[selection]

        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
            columns = self.read_features([feature.name for feature in features])
            list(pool.map(encode_column, range(len(features)), columns, buffersize=_COLUMNS_PER_BATCH))
        return encoded

    def hash_rows(self, names: Sequence[str], rows: np.ndarray) -> np.ndarray:
        """uint64 [rows]: a hash of these features' values that does not depend on their formatting or order."""
        hashes = np.zeros(len(rows), dtype=np.uint64)
        for kind, values in self.read_features(sorted(names, key=normalize_name)):
            values = values.gather(rows)
            if kind == "category":
                values = map_distinct(to_text(values), lambda levels: pl.Series(hash_user_ids(levels.to_list()) >> 40))
            hashes = mix_hashes(hashes, values)
        return hashes

    def _get_column(self, frames: Sequence[pl.DataFrame], name: str) -> FeatureColumn:
        column = self._cache.get(name) or self._parse_column(frames, name)
        if self._is_cached:
            self._cache[name] = column
        return column

    def _parse_column(self, frames: Sequence[pl.DataFrame], name: str) -> FeatureColumn:
        cells = [
            frame[columns[name]] if name in columns else pl.repeat(None, len(table.source), eager=True)
            for table, columns, frame in zip(self._tables, self._columns, frames, strict=True)
        ]
        parts = [
            _parse_numeric(table, part, self._kinds[name]) for table, part in zip(self._tables, cells, strict=True)
        ]
        numeric = [part for part in parts if part is not None]
        if len(numeric) < len(parts):
            return FeatureColumn("category", _parse_levels(pl.concat(map(to_text, cells))))
        kinds = {part.kind for part in numeric if part.values.count()} or {numeric[0].kind}
        return FeatureColumn(kinds.pop() if len(kinds) == 1 else "number", pl.concat(part.values for part in numeric))


def mix_hashes(hashes: np.ndarray, numbers: pl.Series) -> np.ndarray:
    """Mixes numbers into uint64 hashes, as float32 so that a file's floating-point precision has no effect."""
    bits = (numbers.cast(pl.Float32).fill_null(np.inf).to_numpy() + np.float32(0)).view(np.uint32)
    return (hash_to_uniform(hashes, bits) * 2.0**64).astype(np.uint64)


def get_levels(values: pl.Series) -> pl.Series:
    """The levels that the physical codes of a categorical `FeatureColumn` index."""
    assert isinstance(values.dtype, pl.Enum)
    return values.dtype.categories


def _match_columns(table: LogTable, names: Mapping[str, FeatureKind | None]) -> dict[str, str]:
    unclaimed = [name for name in table.features if name not in names]
    spellings = {name: name if name in table.features else find_column(name, unclaimed) for name in names}
    return {name: table.features[spelling] for name, spelling in spellings.items() if spelling}


def _parse_numeric(table: LogTable, column: pl.Series, kind: FeatureKind | None) -> FeatureColumn | None:
    """The column as numbers or booleans, or None if it is categorical."""
    is_text = not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null))
    is_typed_text = table.export_format or column.dtype.is_temporal() or column.dtype.is_nested()
    if kind == "category" or (kind is None and is_text and is_typed_text):
        return None
    column = to_text(column) if is_text else column
    sample = column.gather(np.arange(0, len(column), len(column) // SAMPLE_ROWS + 1))
    # A column of words is recognized from the sample, without parsing each distinct value as a number.
    if is_text and kind is None and is_mostly_words(sample):
        values, is_invalid = parse_booleans(sample)
        if not is_invalid.any():
            values, is_invalid = parse_booleans(column)
        return None if is_invalid.any() else FeatureColumn("boolean", values)
    values, is_invalid = parse_booleans(column) if is_text and kind == "boolean" else table.numbers.parse_column(column)
    if is_invalid.any() and not (booleans := parse_booleans(column))[1].any():
        return FeatureColumn(kind or "boolean", booleans[0])
    if kind is None and is_text:
        if is_invalid.any() and (is_invalid.sum() > values.count() or values.drop_nulls().n_unique() <= _MAX_CODES):
            return None
        # Leading zeros mark a postal or product code, which has no magnitude.
        if not sample.str.contains("[.,]").any() and _has_leading_zeros(column, values):
            return None
    if not table.export_format:
        hint = "Correct or empty it" + ("." if kind else ", or exclude the column with `ignore`.")
        table.source.reject_cells(column, is_invalid, f"is not a {kind or 'number, unlike most of the column'}. {hint}")
    if (is_unusable := values.is_infinite() | is_invalid).any():
        values = values.set(is_unusable.fill_null(False), None)
    return FeatureColumn(kind or ("boolean" if column.dtype == pl.Boolean else "number"), values)


def _has_leading_zeros(text: pl.Series, values: pl.Series) -> bool:
    candidates = text.filter(text.str.len_bytes() > 2)
    return candidates.str.contains(r"^\s*0\d\d+\s*$").any() and (values == values.floor()).all()


def _parse_levels(text: pl.Series) -> pl.Series:
    def normalize_levels(distinct: pl.Series) -> pl.Series:
        levels = distinct.str.to_lowercase()  # Equals `normalize_level` for ASCII with single spaces.
        indices = (~distinct.str.contains(r"^[!-~]+( [!-~]+)*$")).arg_true()
        levels.scatter(indices, pl.Series(map(normalize_level, distinct.gather(indices)), dtype=pl.String))
        return levels.cast(pl.Enum(levels.filter(~levels.is_in(MISSING_LEVELS)).unique()), strict=False)

    return map_distinct(text, normalize_levels)
