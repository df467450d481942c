"""A plan's record as one HTML file. It loads nothing and runs nothing."""

import base64
from collections.abc import Mapping, Sequence
from html import escape
from string import Template

from AbdoSegLib import NOTICE
from AbdoSegLib.export.reports.plan_record import Figure, KeyEntry, PlanRecord, Section
from AbdoSegLib.storage.paths import DATA_DIRECTORY


def render_html(record: PlanRecord) -> str:
    template = Template((DATA_DIRECTORY / "report.html").read_text(encoding="utf-8"))
    later_sections = [s for s in (*record.primary_sections, *record.other_sections) if s.figures]
    return template.substitute(
        title=escape(record.title),
        notice=escape(NOTICE),
        summary=_render_table(record.summary),
        figures=_render_figures(record.figures),
        key=_render_key(record.key),
        primary_sections="".join(map(_render_section, record.primary_sections)),
        warnings="".join(map(_render_warning, record.warnings)),
        coverage="".join(
            f"<p><b>{heading}.</b> {escape(text)}</p>"
            for heading, text in (("Not checked", record.not_checked), ("Checked", record.checked))
            if text
        ),
        footnote=escape(record.footnote),
        other_sections=_add_heading(
            "Other sites",
            "".join(
                f'<div class="site">{_render_figures(s.figures)}{_render_section(s)}</div>'
                for s in later_sections
            ),
        ),
        route_figures=_render_figures(record.route_figures),
        route_legend=escape(record.route_legend),
        stations=_add_heading("Stations", _render_figures(record.station_figures, "columns")),
        structures=_render_key(record.structures),
    )


def _add_heading(heading: str, content: str) -> str:
    return content and f"<h2>{heading}</h2>{content}"


def _render_warning(text: str) -> str:
    return text and f'<p class="warning">{escape(text)}</p>'


def _render_section(section: Section) -> str:
    table, caution = _render_table(section.facts), _render_warning(section.caution)
    return f"<section><h3>{escape(section.title)}</h3>{table}{caution}</section>"


def _render_table(facts: Mapping[str, str]) -> str:
    rows = (
        f"<tr><th>{heading}</th><td>{escape(text)}</td></tr>" for heading, text in facts.items()
    )
    return f"<table>{''.join(rows)}</table>"


def _render_key(entries: Sequence[KeyEntry]) -> str:
    return "".join(
        f'<li><i class="swatch" style="background: #{bytes(entry.color).hex()}"></i>'
        f"{escape(entry.text)}</li>"
        for entry in entries
    )


def _render_figures(figures: Sequence[Figure], css_class: str = "row") -> str:
    content = "".join(
        f'<figure style="flex: {figure.aspect_ratio:.3f}"><img alt="{escape(figure.caption)}" '
        f'src="data:image/jpeg;base64,{base64.b64encode(figure.jpeg).decode()}">'
        f"<figcaption>{escape(figure.caption)}</figcaption></figure>"
        for figure in figures
    )
    return content and f'<div class="{css_class}">{content}</div>'
