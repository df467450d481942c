"""A cohort's table of volumes and flags, and its contact sheets."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from AbdoSegLib.errors import InputError
from AbdoSegLib.export.reports.preview import BACKGROUND_COLOR, PANEL_SIZE, REMARK_COLOR, TEXT_COLOR
from AbdoSegLib.export.reports.result_report import IMPORTED
from AbdoSegLib.export.results import PREVIEW, list_reported_structures
from AbdoSegLib.quality.statistics import StructureStatistics
from AbdoSegLib.segmentation import SegmentationMetadata
from AbdoSegLib.storage.atomic_write import stage_output_directory, validate_output_paths
from AbdoSegLib.storage.tables import Table, escape_formula, parse_table, write_cells

TABLE = "cohort.csv"
SHEET = "contact_sheet_{}.png"
STATUS_COLUMNS = ("case", "status", "message")
FLAG_COLUMNS = ("absent", "cut_by_crop", "cut_by_scan", "uncertain")
RESULT_COLUMNS = ("method", "model", *FLAG_COLUMNS, "in_pieces")
TILE_PX, CAPTION_PX, GAP_PX = 400, 44, 6
TILES_PER_ROW, TILES_PER_SHEET = 4, 20

type Row = dict[str, str]


def create_status_row(case: str, status: str, message: str) -> Row:
    return dict(zip(STATUS_COLUMNS, (case, status, message), strict=True))


def create_result_row(
    case: str, metadata: SegmentationMetadata, statistics: Sequence[StructureStatistics]
) -> Row:
    provenance = metadata.provenance or IMPORTED
    row = create_status_row(case, "done", " ".join(metadata.warnings))
    row |= {"method": provenance.method, "model": provenance.model}
    for flag in FLAG_COLUMNS:
        row[flag] = " ".join(entry.structure.name for entry in statistics if getattr(entry, flag))
    row["in_pieces"] = " ".join(entry.structure.name for entry in statistics if entry.pieces > 1)
    return row | {f"{entry.structure.name}_ml": f"{entry.volume_ml:.1f}" for entry in statistics}


def read_overview(directory: Path) -> Table:
    """Return the table of earlier runs. Raises if updating it could lose a user's data."""
    path = directory / TABLE
    if not path.exists():
        validate_output_paths(directory, [SHEET.format(1)], overwrite=False)
        return Table(",", [], list(STATUS_COLUMNS), [])
    try:
        table = parse_table(path, STATUS_COLUMNS)
    except InputError as error:
        raise InputError(
            f"{path} is not AbdoSeg's overview; move it, or choose another directory."
        ) from error
    if any("\ufffd" in "".join(row) for row in (*table.preamble, table.header, *table.rows)):
        raise InputError(f"{path} is not UTF-8, so an update would damage it; save it as UTF-8.")
    return table


def update_overview(directory: Path, rows: Iterable[Row], unfinished_rows: Iterable[Row]) -> None:
    """Merge `rows` into the table by case, and add `unfinished_rows` for the cases that it lacks.

    Other rows and a user's own columns stay as they are, formulas included.
    """
    table = read_overview(directory)
    # Columns are known by index, since a user's may be unnamed or share a name.
    width = max(map(len, (table.header, *table.rows)))
    header = table.header + [""] * (width - len(table.header))
    names = [name.strip().lower() for name in header]
    cells = [dict(enumerate(row)) for row in table.rows]
    earlier_sheets = _list_sheet_names(len(_select_tile_rows(names, cells)))

    def get_key(case: str) -> str:
        """A spreadsheet drops the leading zeros of a number."""
        case = case.strip().removeprefix("'").casefold()
        return case if case in exact_cases else unpadded_cases.get(case, case)

    rows, unfinished_rows = list(rows), list(unfinished_rows)
    exact_cases = {row["case"].casefold() for row in (*rows, *unfinished_rows)}
    unpadded_cases = {case.lstrip("0"): case for case in exact_cases if case.isdecimal()}
    by_case = {get_key(row.get(names.index("case"), "")): row for row in cells}
    for row in (*rows, *(r for r in unfinished_rows if r["case"].casefold() not in by_case)):
        if (target := by_case.get(row["case"].casefold())) is None:
            cells.append(target := {})
        elif "method" not in row:
            structures = list_reported_structures(directory / row["case"])
            stale_names = {*RESULT_COLUMNS, *(f"{name}_ml" for name in structures)}
            target |= {index: "" for index, name in enumerate(names) if name in stale_names}
        for name, value in row.items():
            if name.lower() not in names:
                header.append(str(escape_formula(name)))
                names.append(name.lower())
            target[names.index(name.lower())] = str(escape_formula(value))

    tile_rows = _select_tile_rows(names, cells)
    with stage_output_directory(directory, [TABLE, *earlier_sheets], overwrite=True) as staging:
        body = ([row.get(index, "") for index in range(len(header))] for row in cells)
        write_cells(staging / TABLE, [*table.preamble, header, *body])
        sheets = zip(
            _list_sheet_names(len(tile_rows)), batched(tile_rows, TILES_PER_SHEET), strict=True
        )
        for name, sheet_rows in sheets:
            _draw_sheet(directory, sheet_rows).save(staging / name, compress_level=2)


def _select_tile_rows(names: list[str], cells: list[dict[int, str]]) -> list[Row]:
    rows = ({name: row.get(index, "") for index, name in enumerate(names)} for row in cells)
    return [row for row in rows if row["status"] in ("done", "failed")]


def _list_sheet_names(tile_count: int) -> list[str]:
    return [SHEET.format(index + 1) for index in range(-(-tile_count // TILES_PER_SHEET))]


def _draw_sheet(directory: Path, rows: Sequence[Row]) -> Image.Image:
    # Imported late, because it is slow and workers do not need it.
    from matplotlib.font_manager import findfont

    tile_height = TILE_PX + CAPTION_PX
    size = (min(TILES_PER_ROW, len(rows)) * TILE_PX, -(-len(rows) // TILES_PER_ROW) * tile_height)
    sheet = Image.new("RGB", size, BACKGROUND_COLOR)
    # Pillow's own font lacks accents, and case names may have them.
    large, small = (ImageFont.truetype(findfont("DejaVu Sans"), points) for points in (16, 12))
    for index, row in enumerate(rows):
        tile, remark = Image.new("RGB", (TILE_PX - GAP_PX, tile_height), BACKGROUND_COLOR), "Failed"
        case = row["case"].removeprefix("'")
        if row["status"] == "done":
            # The user may have moved an earlier run's results away.
            with suppress(OSError), Image.open(directory / case / PREVIEW) as preview:
                views = preview.resize(
                    (tile.width,) * 2, box=(0, 0, 2 * PANEL_SIZE, 2 * PANEL_SIZE)
                )
                tile.paste(views, (0, CAPTION_PX))
            absent = row.get("absent", "").replace(" ", ", ")
            remark = row["message"] or (absent and f"Absent: {absent}")
        draw = ImageDraw.Draw(tile)
        draw.text((4, 5), case, TEXT_COLOR, large)
        draw.text((4, 26), remark, REMARK_COLOR, small)
        row_index, column_index = divmod(index, TILES_PER_ROW)
        sheet.paste(tile, (column_index * TILE_PX, row_index * tile_height))
    return sheet
