"""A plan's record as a PDF whose first page is complete by itself."""

import io
from collections.abc import Mapping, Sequence
from itertools import batched
from typing import Any

from reportlab.lib.pagesizes import A4, LETTER
from reportlab.lib.units import mm
from reportlab.platypus import (
    BaseDocTemplate,
    Frame,
    HRFlowable,
    Image,
    KeepInFrame,
    KeepTogether,
    PageBreak,
    PageTemplate,
    Spacer,
    Table,
)

from AbdoSegLib import NOTICE
from AbdoSegLib.export.reports.pdf_text import create_paragraph
from AbdoSegLib.export.reports.plan_record import Figure, KeyEntry, PlanRecord, Section

# The intersection of both sheets prints on either without scaling.
PAGE_SIZE = A4[0], LETTER[1]
MARGIN, GAP = 12 * mm, 2 * mm
WIDTH, HEIGHT = PAGE_SIZE[0] - 2 * MARGIN, PAGE_SIZE[1] - 2.4 * MARGIN
HEADING_WIDTH, MAIN_FIGURE_HEIGHT, FIGURE_PAIR_WIDTH = 24 * mm, 60 * mm, 130 * mm
TITLE_PT, HEADING_PT, BODY_PT, SMALL_PT = 16, 10.5, 9, 7.5
MAX_FOOTER_TITLE_LENGTH = 50


def render_pdf(record: PlanRecord) -> bytes:
    def draw_footer(canvas: Any, _document: Any) -> None:
        title = record.title[:MAX_FOOTER_TITLE_LENGTH] + "…" * (
            len(record.title) > MAX_FOOTER_TITLE_LENGTH
        )
        footer = create_paragraph(f"{title}, page {canvas.getPageNumber()}. {NOTICE}", SMALL_PT)
        footer.wrapOn(canvas, WIDTH, MARGIN)
        footer.drawOn(canvas, MARGIN, 0.8 * MARGIN)

    file = io.BytesIO()
    frame = Frame(MARGIN, 1.4 * MARGIN, WIDTH, HEIGHT, 0, 0, 0, 0)
    document = BaseDocTemplate(
        file,
        pagesize=PAGE_SIZE,
        pageTemplates=[PageTemplate(frames=[frame], onPage=draw_footer)],
        title="AbdoSeg plan",
        author="",
        subject="",
        creator="AbdoSeg",
        lang="en",
    )
    # Overflowing content is scaled down, so that no caution moves to page 2.
    first_page = KeepInFrame(
        WIDTH, HEIGHT, _create_first_page(record), mode="shrink", fakeWidth=False
    )
    document.build([first_page, PageBreak(), *_create_later_pages(record)])
    return file.getvalue()


def _create_first_page(record: PlanRecord) -> list[Any]:
    name, separator, case_label = record.title.partition(":")
    main_figure, *other_figures = record.figures
    main_width = min(WIDTH / 2, MAIN_FIGURE_HEIGHT * main_figure.aspect_ratio)
    summary_width, key_width = WIDTH - main_width, WIDTH - FIGURE_PAIR_WIDTH
    summary_row = [
        _create_fact_table(record.summary, summary_width - GAP),
        _create_figure_row([main_figure], main_width),
    ]
    key_row = [
        _create_figure_row(other_figures, FIGURE_PAIR_WIDTH),
        _create_key(record.key, 1, SMALL_PT, key_width),
    ]
    flowables = [
        create_paragraph(case_label, TITLE_PT, heading=name + separator),
        _create_rule(),
        _create_table([summary_row], [summary_width, main_width]),
        _create_table([key_row], [FIGURE_PAIR_WIDTH, key_width]),
    ]
    if sections := record.primary_sections:
        width = WIDTH / len(sections)
        columns = [_create_section(section, width - GAP) for section in sections]
        flowables += [Spacer(0, GAP), _create_table([columns], [width] * len(sections))]
    for warning in record.warnings:
        flowables += _create_warning(warning, WIDTH, "Warning.")
    for heading, text in (("Not checked.", record.not_checked), ("Checked.", record.checked)):
        if text:
            flowables += [Spacer(0, GAP), create_paragraph(text, BODY_PT, heading=heading)]
    return [*flowables, _create_rule(), create_paragraph(record.footnote, SMALL_PT)]


def _create_later_pages(record: PlanRecord) -> list[Any]:
    widths = [0.54 * WIDTH, 0.46 * WIDTH]
    sites = [
        _create_table(
            [[_create_figure_row(s.figures, widths[0] - GAP), _create_section(s, widths[1] - GAP)]],
            widths,
        )
        for s in (*record.primary_sections, *record.other_sections)
        if s.figures
    ]
    route = [_create_figure_row(record.route_figures, WIDTH)] if record.route_figures else []
    stations = [
        _create_figure_row(row, WIDTH * len(row) / 3) for row in batched(record.station_figures, 3)
    ]
    chapters = {
        "Other sites": [*_create_key(record.key, 4, SMALL_PT), *sites] if sites else [],
        "Route": [*route, create_paragraph(record.route_legend, BODY_PT)],
        "Stations": stations,
        "Structures": _create_key(record.structures, 2, BODY_PT),
    }
    flowables: list[Any] = []
    for heading, blocks in chapters.items():
        for index, block in enumerate(blocks):
            header = [create_paragraph("", 13, heading=heading), _create_rule()] * (index == 0)
            flowables += [KeepTogether([*header, block]), Spacer(0, 1.5 * GAP)]
    return flowables


def _create_rule() -> Any:
    return HRFlowable("100%", 0.6, color="black", spaceBefore=GAP / 2, spaceAfter=GAP / 2)


def _create_table(rows: list[list[Any]], widths: list[float], *commands: Any) -> Any:
    padding = {"LEFT": 0, "RIGHT": GAP, "TOP": 0.5, "BOTTOM": 0.5}
    style: list[Any] = [(f"{side}PADDING", (0, 0), (-1, -1), pt) for side, pt in padding.items()]
    style += [("VALIGN", (0, 0), (-1, -1), "TOP"), *commands]
    return Table(rows, widths, style=style, hAlign="LEFT", splitInRow=1)


def _create_fact_table(facts: Mapping[str, str], width: float) -> Any:
    rows = [
        [create_paragraph("", BODY_PT - 1, heading=heading), create_paragraph(text, BODY_PT)]
        for heading, text in facts.items()
    ]
    baseline_offset = ("TOPPADDING", (0, 0), (0, -1), 1.5)
    return _create_table(rows, [HEADING_WIDTH, width - HEADING_WIDTH], baseline_offset)


def _create_section(section: Section, width: float) -> list[Any]:
    return [
        create_paragraph("", HEADING_PT, heading=section.title),
        _create_rule(),
        _create_fact_table(section.facts, width),
        *(_create_warning(section.caution, width) if section.caution else []),
    ]


def _create_warning(text: str, width: float, heading: str = "") -> list[Any]:
    cells = (0, 0), (-1, -1)
    table = _create_table(
        [[create_paragraph(text, BODY_PT, heading=heading)]],
        [width],
        ("BOX", *cells, 1.2, "black"),
        ("LEFTPADDING", *cells, GAP),
        ("TOPPADDING", *cells, 2),
        ("BOTTOMPADDING", *cells, 3),
    )
    return [Spacer(0, GAP), table]


def _create_figure_row(figures: Sequence[Figure], width: float) -> Any:
    """The images get one height, at which they fill `width`."""
    height = (width - GAP * len(figures)) / sum(figure.aspect_ratio for figure in figures)
    cells = [
        [
            Image(io.BytesIO(figure.jpeg), height * figure.aspect_ratio, height),
            create_paragraph(figure.caption, SMALL_PT),
        ]
        for figure in figures
    ]
    return _create_table([cells], [height * figure.aspect_ratio + GAP for figure in figures])


def _create_key(
    entries: Sequence[KeyEntry], column_count: int, size: float, width: float = WIDTH
) -> list[Any]:
    swatch = '<font name="ZapfDingbats" color="#{}">\N{BLACK SQUARE}</font> '
    cells = [
        create_paragraph(entry.text, size, prefix=swatch.format(bytes(entry.color).hex()))
        for entry in entries
    ]
    cells += [""] * (-len(cells) % column_count)
    rows = [list(row) for row in batched(cells, column_count)]
    return [_create_table(rows, [width / column_count] * column_count)] if rows else []
