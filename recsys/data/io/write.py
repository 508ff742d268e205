"""Writing a table, batch by batch, whole or not at all."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from recsys.core.columns import is_text
from recsys.data.io.storage import object_store
from recsys.data.io.table import listed
from recsys.errors import RecsysError
from recsys.system.secrets import expand, redact

RECORD_SUFFIX = ".model.json"
MAX_SHEET_ROWS = 1_048_575

_FORMULA = r"^\s*([=@]|[-+].*[^\d.])"
# A formula that can call a function, a program or another file. Ids such as `-9qZ` and `@ann` are common, and cannot.
_RUNS = r"(?s)^\s*(=|[-+@].*([\pL_][\pL\d_.]*\s*\(|[|!]))"


def write_table(batches: Iterable[pd.DataFrame], destination: str, model: str) -> int:
    """Write CSV, Parquet or a workbook, by suffix, to a path or an s3:// URL, and return the number of rows.

    `model` goes into the file's metadata. CSV has none, so there it goes into NAME.csv.model.json.
    A file that is there already keeps its mode, and a symbolic link is written through.
    """
    target = expand(str(destination))
    writer = next((one for suffix, one in _WRITERS.items() if target.lower().endswith(suffix)), None)
    if writer is None:
        raise RecsysError(f"Cannot tell the format of {redact(str(destination))}. End it in {', '.join(_WRITERS)}.")
    remote, path = "://" in target, Path(target).expanduser()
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
                    _replace(path.with_name(draft.name).resolve(), draft)
    except OSError as error:
        raise RecsysError(
            f"Cannot write {redact(str(destination))}: {error.strerror or error}. Check the path and the free space."
        ) from None
    return rows


def _replace(file: Path, draft: Path) -> None:
    """Put the draft in the file's place, with its mode and, as far as we may, its group and owner."""
    if file.exists():
        if not file.is_file():
            raise OSError("it is not an ordinary file")
        before = file.stat()
        with suppress(PermissionError):
            os.chown(draft, -1, before.st_gid)
            os.chown(draft, before.st_uid, -1)
        shutil.copymode(file, draft)
    shutil.move(draft, file)  # a rename, except for the record beside a link to another file system


def _tables(batches: Iterable[pd.DataFrame]) -> Iterator[pa.Table]:
    """At least one table, and all with one schema. An empty batch cannot show its types, so it does not set them."""
    schema, table = None, pa.table({})
    for batch in batches:
        table = pa.Table.from_pandas(batch, preserve_index=False).replace_schema_metadata()
        if len(table):
            schema = schema or pa.schema((field.name, _stored(field.type)) for field in table.schema)
            yield table.cast(schema)
    if schema is None:
        yield table


def _stored(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else pa.string() if pa.types.is_null(kind) else kind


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
        for table in map(_defused, tables):
            if path.suffix.lower() == ".csv":  # no spreadsheet opens a .csv.gz
                _refuse_running_ids(table, path.name)
            text = [pc.unique(column) for column in table.columns if is_text(column)]
            style = "needed" if any(_first_match(values, r'[",;\t\r\n]') for values in text) else "none"
            csv.write_csv(
                table, stream, csv.WriteOptions(include_header=not rows, quoting_style=style, quoting_header="none")
            )
            rows += len(table)
    path.with_name(path.name + RECORD_SUFFIX).write_text(json.dumps({"model": model, "rows": rows}) + "\n")
    return rows


def _defused(table: pa.Table) -> pa.Table:
    """With an apostrophe before text that a spreadsheet would take for a formula. Ids must stay exact."""
    for place, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if is_text(column) and not name.endswith("_id") and _first_match(pc.unique(column), _FORMULA):
            table = table.set_column(place, name, pc.replace_substring_regex(column, _FORMULA, r"'\0"))
    return table


def _refuse_running_ids(table: pa.Table, file: str) -> None:
    """CSV cannot mark a field as text, and an id that was escaped would no longer join back to its table."""
    for name, column in zip(table.column_names, table.columns, strict=True):
        if is_text(column) and (found := _first_match(pc.unique(column), _RUNS)):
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
