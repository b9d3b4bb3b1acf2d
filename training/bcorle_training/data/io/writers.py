"""Writes a table to a file or an s3:// URL, so that no spreadsheet evaluates its text as a formula."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

import polars as pl

from bcorle_core import s3
from bcorle_core.errors import InputError
from bcorle_core.files import atomic_write
from bcorle_core.urls import is_url, redact_url
from bcorle_training.data.io.parsing import MAX_EXACT_FLOAT, to_text
from bcorle_training.data.io.source_table import UNNAMED

SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
_MAX_EXCEL_ROWS, _MAX_EXCEL_CHARACTERS = 1_048_575, 32_767
_FORMULA = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
_SIGNED_NUMBER = r"^\s*[+\-][\d .,'%\p{Sc}]*(?:[eE][+\-]?\d+)?$"


def require_writable(target: Path | str) -> None:
    if PurePath(target).suffix.lower() not in SUFFIXES or (is_url(target) and not s3.is_s3_url(target)):
        name = redact_url(str(target))
        raise InputError(f"Cannot write {name}. Give a path or s3:// URL that ends in one of {', '.join(SUFFIXES)}.")


def write_table(rows: pl.DataFrame, target: Path | str) -> None:
    """Writes atomically, in the format of the target's suffix."""
    require_writable(target)
    if s3.is_s3_url(target):
        with TemporaryDirectory(prefix="bcorle-") as directory:
            write_table(rows, path := Path(directory) / PurePath(target).name)
            s3.write_object(str(target), path)
        return
    suffix = PurePath(target).suffix.lower()
    header = ["" if name.startswith(UNNAMED) else name for name in rows.columns]
    if suffix != ".parquet":
        rows = rows.with_columns(to_text(c) for c in rows if not (c.dtype.is_numeric() or c.dtype == pl.Boolean))
    with atomic_write(Path(target)) as temporary_path, temporary_path.open("wb") as file:
        if suffix == ".parquet":
            rows.rename(lambda name: name.replace(UNNAMED, "Unnamed: ")).write_parquet(file, compression="snappy")
        elif suffix == ".xlsx":
            _write_workbook(rows, header, file)
        else:
            header_row = pl.DataFrame([_escape_formulas(pl.Series(header)).replace("", None)]).transpose()
            with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
                rows = rows.with_columns(pool.map(_escape_formulas, (c for c in rows if c.dtype == pl.String)))
            for part in (header_row, rows):
                part.write_csv(file, include_header=False, separator="\t" if suffix == ".tsv" else ",")


def _escape_formulas(text: pl.Series) -> pl.Series:
    """Prefixes an apostrophe to text that starts like a formula and is not a number."""
    # Cheaper than the pattern: every cell starts with a digit, every cell with a letter, or every cell is a number.
    first, last = str(text.min()), str(text.max())
    if (
        (first >= "0" and last < ":")
        or (first >= "A" and last < "{")
        or text.cast(pl.Float64, strict=False).count() == text.count()
    ):
        return text
    is_formula = text.str.contains(_FORMULA).fill_null(False)
    if not is_formula.any():
        return text
    return ("'" + text).zip_with(is_formula & ~text.str.contains(_SIGNED_NUMBER), text).alias(text.name)


def _write_workbook(rows: pl.DataFrame, header: list[str], file: object) -> None:
    import xlsxwriter

    texts = [column for column in rows if column.dtype == pl.String]
    if len(rows) > _MAX_EXCEL_ROWS or any((text.str.len_chars() > _MAX_EXCEL_CHARACTERS).any() for text in texts):
        raise InputError("The table exceeds Excel's limit on rows or on a cell's length. Write .csv or .parquet.")
    rows = rows.with_columns(
        to_text(c) for c in rows if c.dtype.is_integer() and (c.cast(pl.Float64).abs() >= MAX_EXACT_FLOAT).any()
    )
    with xlsxwriter.Workbook(file, {"constant_memory": True, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, lambda _, *cell: sheet.write_string(*cell))
        for index, row in enumerate(chain([header], rows.iter_rows())):
            sheet.write_row(index, 0, row)
