"""Writing a table, batch by batch, whole or not at all."""

import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from recsys.core.columns import is_text
from recsys.data.io.formats import RECORD_SUFFIX
from recsys.data.io.sources import object_store
from recsys.data.io.table import listed
from recsys.errors import RecsysError
from recsys.system.files import replace_file
from recsys.system.secrets import expand, redact

MAX_SHEET_ROWS = 1_048_575

_FORMULA = r"^\s*([=@]|[-+].*[^\d.])"
# A formula that can call a function, a program or another file. Ids such as `-9qZ` and `@ann` are common, and cannot.
_ACTIVE_FORMULA = r"(?s)^\s*(=|[-+@].*([\pL_][\pL\d_.]*\s*\(|[|!]))"


def write_table(batches: Iterable[pd.DataFrame], destination: str, model: str) -> int:
    """Write a table as CSV, Parquet or a workbook, and return the number of rows.

    Args:
        batches: The rows, in DataFrames with the same columns.
        destination: A path or an s3:// URL, whose suffix sets the format. A symbolic link is written through.
        model: The model's version, for the file's metadata. CSV has none, so it goes into NAME.csv.model.json.

    Raises:
        RecsysError: The suffix is unknown, the file cannot be written, or its format cannot hold the table.
    """
    target = expand(str(destination))
    writer = next((one for suffix, one in _WRITERS.items() if target.lower().endswith(suffix)), None)
    if writer is None:
        raise RecsysError(f"Cannot tell the format of {redact(str(destination))}. End it in {', '.join(_WRITERS)}.")
    remote = "://" in target
    path = Path(target).expanduser()
    try:
        beside = None if remote else path.resolve().parent
        if beside:
            beside.mkdir(parents=True, exist_ok=True)
        # A rename is atomic only within one file system, so a local draft lies beside its destination.
        with tempfile.TemporaryDirectory(prefix=".recsys-", dir=beside) as folder:
            rows = writer(_tables(batches), Path(folder, path.name), model)
            for draft in sorted(Path(folder).iterdir()):
                if remote:
                    with object_store(target) as store:
                        store.put_file(str(draft), target + draft.name.removeprefix(path.name))
                else:
                    replace_file(path.with_name(draft.name).resolve(), draft)
    except OSError as error:
        raise RecsysError(
            f"Cannot write {redact(str(destination))}: {error.strerror or error}. Check the path and the free space."
        ) from None
    return rows


def _tables(batches: Iterable[pd.DataFrame]) -> Iterator[pa.Table]:
    """The batches as at least one table, all with the types of the first batch that has rows."""
    schema, table = None, pa.table({})
    for batch in batches:
        table = pa.Table.from_pandas(batch, preserve_index=False).replace_schema_metadata()
        if len(table):
            schema = schema or pa.schema((field.name, _plain_type(field.type)) for field in table.schema)
            yield table.cast(schema)
    if schema is None:
        yield table


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return kind.value_type
    return pa.string() if pa.types.is_null(kind) else kind


def _write_parquet(tables: Iterator[pa.Table], path: Path, model: str) -> int:
    from pyarrow import parquet

    first = next(tables)
    with parquet.ParquetWriter(path, first.schema.with_metadata({"recsys.model": model})) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
    return parquet.read_metadata(path).num_rows


def _write_csv(tables: Iterator[pa.Table], path: Path, model: str) -> int:
    rows = 0
    with pa.output_stream(path, compression="detect") as stream:
        for table in map(_escape_formulas, tables):
            if path.suffix.lower() == ".csv":  # no spreadsheet opens a .csv.gz
                _refuse_formula_ids(table, path.name)
            text = [pc.unique(column) for column in table.columns if is_text(column)]
            style = "needed" if any(_first_match(values, r'[",;\t\r\n]') for values in text) else "none"
            csv.write_csv(
                table, stream, csv.WriteOptions(include_header=not rows, quoting_style=style, quoting_header="none")
            )
            rows += len(table)
    path.with_name(path.name + RECORD_SUFFIX).write_text(json.dumps({"model": model, "rows": rows}) + "\n")
    return rows


def _escape_formulas(table: pa.Table) -> pa.Table:
    """Put an apostrophe before text that a spreadsheet would take for a formula, except in ids."""
    for position, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if is_text(column) and not name.endswith("_id") and _first_match(pc.unique(column), _FORMULA):
            table = table.set_column(position, name, pc.replace_substring_regex(column, _FORMULA, r"'\0"))
    return table


def _refuse_formula_ids(table: pa.Table, file: str) -> None:
    """Refuse an id that a spreadsheet would run: CSV cannot mark it as text, and escaped it would not join back."""
    for name, column in zip(table.column_names, table.columns, strict=True):
        if is_text(column) and (found := _first_match(pc.unique(column), _ACTIVE_FORMULA)):
            raise RecsysError(
                f"{file} was not written, because a spreadsheet would run the {name} {listed([found])} as a formula. "
                "Write .xlsx for people, or .parquet or .csv.gz for programs: these keep every id exact."
            )


def _first_match(text: pa.Array, pattern: str) -> str | None:
    found = text.filter(pc.match_substring_regex(text, pattern))
    return found[0].as_py() if len(found) else None


def _write_workbook(tables: Iterator[pa.Table], path: Path, model: str) -> int:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    # Spreadsheets undo escapes such as _x0007_, so text that looks like one has its underscore escaped.
    escaped = re.compile(f"{ILLEGAL_CHARACTERS_RE.pattern}|_(?=x[0-9A-Fa-f]{{4}})")

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, escaped.sub(lambda found: f"_x{ord(found[0]):04X}_", value))
        text.data_type = "s"
        return text

    kept: list[pa.Table] = []
    for table in tables:
        kept.append(table)
        if sum(map(len, kept)) > MAX_SHEET_ROWS:
            raise RecsysError(f"A sheet holds at most {MAX_SHEET_ROWS:,} rows. Write .csv or .parquet instead.")
    book = Workbook(write_only=True)
    book.properties.description = model
    sheet = book.create_sheet()
    sheet.append(kept[0].column_names)
    for row in chain.from_iterable(table.to_pylist() for table in kept):
        sheet.append([cell(value) for value in row.values()])
    book.save(path)
    return sum(map(len, kept))


_WRITERS = {".csv": _write_csv, ".csv.gz": _write_csv, ".parquet": _write_parquet, ".xlsx": _write_workbook}
