"""The history of corrections as text, for storage in a Slicer scene."""

from functools import lru_cache

from AbdoSegLib.correction.corrector import History, HistoryEntry
from AbdoSegLib.correction.local_graph_cut import LabelDiff
from AbdoSegLib.correction.strokes import Stroke
from AbdoSegLib.segmentation.overlaps import NO_KEYS
from AbdoSegLib.storage.archives import encode_archive, open_archive
from AbdoSegLib.storage.formats import FileFormat

# Version 2 added the arrays `hidden` and `unhidden`, and left the description as it was.
HISTORY_FORMAT = FileFormat("stroke_history", "continue in Segment Editor", (dict,))


class HistoryWriter:
    """Caches each entry's text, so that saving costs the same however long the history is."""

    def __init__(self) -> None:
        self._serialize_cached = lru_cache(None)(_serialize_entry)

    def format_history(self, steps: History) -> str:
        return " ".join(map(self._serialize_cached, steps))


def _serialize_entry(entry: HistoryEntry) -> str:
    change, stroke = entry.change, entry.stroke
    description = {
        "corner": [span.start for span in change.box],
        "stroke": stroke and {"label": stroke.label, "removes": stroke.removes},
    }
    arrays = {"before": change.before, "after": change.after}
    arrays |= {"hidden": change.hidden, "unhidden": change.unhidden}
    return encode_archive(
        HISTORY_FORMAT, description, arrays | ({"voxels": stroke.voxels} if stroke else {})
    )


def parse_history(text: str) -> History:
    return tuple(map(_parse_entry, text.split()))


def _parse_entry(text: str) -> HistoryEntry:
    with open_archive(text, HISTORY_FORMAT, "The stroke history") as (description, arrays):
        corner, fields = description["corner"], description["stroke"]
        box = tuple(
            slice(start, start + size)
            for start, size in zip(corner, arrays["after"].shape, strict=True)
        )
        stroke = fields and Stroke(fields["label"], arrays["voxels"], fields["removes"])
        # Version 1 had no overlaps.
        hidden, unhidden = (arrays.get(key, NO_KEYS) for key in ("hidden", "unhidden"))
        return HistoryEntry(
            stroke, LabelDiff(box, arrays["before"], arrays["after"], hidden, unhidden)
        )
