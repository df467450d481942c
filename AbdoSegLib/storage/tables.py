"""CSV files that users edit in spreadsheets."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from AbdoSegLib.errors import InputError
from AbdoSegLib.storage.atomic_write import write_file_atomically

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
MAX_TABLE_BYTES = 2**27
MAX_PREAMBLE_LINES = 100


@dataclass(frozen=True)
class Table:
    """The cells of a file as they are stored. `preamble` has the rows above `header`."""

    delimiter: str
    preamble: list[list[str]]
    header: list[str]
    rows: list[list[str]]

    @property
    def column_names(self) -> list[str]:
        return [name.strip().lower() for name in self.header]


def parse_table(path: Path, required_columns: Sequence[str]) -> Table:
    """The header is the first row with all `required_columns`. Invalid UTF-8 becomes U+FFFD."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} is over {MAX_TABLE_BYTES >> 20} MB; give a smaller table.")
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            lines = file.readlines()
        for index, line in enumerate(lines[:MAX_PREAMBLE_LINES]):
            delimiter = max(",;\t", key=line.count)
            names = [cell.strip().lower() for cell in next(csv.reader([line], delimiter=delimiter))]
            if not set(required_columns) <= set(names):
                continue
            if repeated := [name for name in required_columns if names.count(name) > 1]:
                raise InputError(f"{path} has the column {repeated[0]} twice; remove one.")
            # Without `strict`, an unclosed quote would swallow the rows below it.
            header, *rows = csv.reader(lines[index:], delimiter=delimiter, strict=True)
            preamble = list(csv.reader(lines[:index], delimiter=delimiter))
            return Table(delimiter, preamble, header, rows)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check the path.") from error
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV ({error}); check its quotes.") from error
    raise InputError(
        f"{path} lacks columns; save it as UTF-8 CSV with a row that names "
        f"{' and '.join(required_columns)}."
    )


def read_table(path: Path, required_columns: Sequence[str]) -> list[dict[str, str]]:
    """Return the rows below the header that are not blank, by lower-case column name."""
    table = parse_table(path, required_columns)
    names, rows = table.column_names, ([cell.strip() for cell in row] for row in table.rows)
    return [dict(zip(names, row + [""] * len(names), strict=False)) for row in rows if any(row)]


def append_row(path: Path, row: Mapping[str, str]) -> None:
    """Add a row with the table's delimiter and column order, and keep all other bytes."""
    table, contents = parse_table(path, list(row)), path.read_bytes()
    line = io.StringIO()
    line.write("" if contents.endswith((b"\n", b"\r")) else "\n")
    writer = csv.writer(line, delimiter=table.delimiter, lineterminator="\n")
    writer.writerow(row.get(name, "") for name in table.column_names)
    with write_file_atomically(path) as staged_path:
        staged_path.write_bytes(contents + line.getvalue().encode())


def write_table(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    """Write `rows` so that a spreadsheet never runs their text as a formula."""
    rows = list(rows)
    header = list(dict.fromkeys(name for row in rows for name in row))
    cells: list[Sequence[object]] = [header, *([row.get(name) for name in header] for row in rows)]
    write_cells(path, (map(escape_formula, row) for row in cells))


def write_cells(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write cells without escaping them."""
    with (
        write_file_atomically(path) as staged_path,
        staged_path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        csv.writer(file).writerows(rows)


def escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_PREFIXES) else value
