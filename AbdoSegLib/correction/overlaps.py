"""Strokes on overlapping segments. `segmentation.overlaps` defines the keys."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from AbdoSegLib.anatomy import OVERLAY_PRECEDENCE
from AbdoSegLib.correction.local_graph_cut import LabelDiff
from AbdoSegLib.correction.strokes import Stroke
from AbdoSegLib.imaging.volume import Array, Box
from AbdoSegLib.segmentation.overlaps import decode_keys, encode_keys


class OverlappingLabels:
    """A flattened label map, which is changed in place, and the segment voxels that it hides."""

    def __init__(self, labels: Array, hidden_keys: Array, precedence: Array) -> None:
        self.labels, self.hidden_keys, self.precedence = labels, hidden_keys, precedence

    def apply_change(self, change: LabelDiff) -> None:
        change.apply(self.labels)
        if len(change.hidden) or len(change.unhidden):
            remaining = np.setdiff1d(self.hidden_keys, change.unhidden, assume_unique=True)
            self.hidden_keys = np.union1d(remaining, change.hidden)

    @contextmanager
    def expose_segment(self, label_value: int) -> Iterator[None]:
        """Temporarily put the whole mask of one segment into `labels`."""
        keys = self.hidden_keys[self.hidden_keys & 255 == label_value]
        indices, _ = decode_keys(keys, self.labels.shape)
        visible_values, self.labels[indices] = self.labels[indices], label_value
        try:
            yield
        finally:
            self.labels[indices] = visible_values

    def resolve_stroke(self, stroke: Stroke, change: LabelDiff) -> LabelDiff:
        """Convert a change that was computed within `expose_segment`.

        A lesion and another structure do not displace each other, except that a stroke of an
        organ reclaims voxels from a lesion. A stroke of the background removes every segment.
        """
        is_overlay = self.precedence == OVERLAY_PRECEDENCE
        if not len(self.hidden_keys) and not is_overlay[list(change.label_values)].any():
            return change
        before, after, shape = change.before, change.after, self.labels.shape
        is_kept = is_overlay[after] & ~is_overlay[before]
        is_kept |= is_overlay[before] & (self.precedence[after] > OVERLAY_PRECEDENCE)
        if stroke.removes:
            is_kept[...] = False
        gained = encode_keys(after, before != after, change.box, shape)
        lost = encode_keys(before, (before != after) & ~is_kept, change.box, shape)
        if stroke.label == 0:
            lost = np.union1d(lost, self.hidden_keys[np.isin(self.hidden_keys >> 8, lost >> 8)])
        return self.create_change(change.box, gained, lost)

    def replay_edit(self, edit: LabelDiff) -> LabelDiff:
        """Repeat another tool's edit. It overwrites what has been drawn there in the meantime."""
        gained, lost = edit.compute_key_differences(self.labels.shape)
        current = self.labels[edit.box]
        is_overwritten = (edit.before != edit.after) & (current != edit.before)
        overwritten = encode_keys(current, is_overwritten, edit.box, self.labels.shape)
        return self.create_change(edit.box, gained, np.union1d(lost, overwritten))

    def create_change(self, box: Box, gained: Array, lost: Array) -> LabelDiff:
        """Return the change that removes the keys `lost` and adds `gained`, all within `box`."""
        shape, before = self.labels.shape, self.labels[box].copy()

        def get_local_indices(keys: Array) -> tuple[Array, ...]:
            indices, _ = decode_keys(keys, shape)
            return tuple(index - span.start for index, span in zip(indices, box, strict=True))

        voxels = np.union1d(gained >> 8, lost >> 8)
        visible = 256 * voxels + before[get_local_indices(256 * voxels)]
        visible = visible[visible & 255 != 0]
        hidden = self.hidden_keys[np.isin(self.hidden_keys >> 8, voxels)]
        keys = np.union1d(np.setdiff1d(np.union1d(visible, hidden), lost), gained)
        # The last key of each voxel becomes the visible one.
        keys = keys[np.lexsort((np.isin(keys, visible), self.precedence[keys & 255], keys >> 8))]
        is_visible = np.diff(keys >> 8, append=-1) != 0
        after = before.copy()
        after[get_local_indices(256 * voxels)] = 0
        after[get_local_indices(keys[is_visible])] = keys[is_visible] & 255
        now_hidden = keys[~is_visible]
        return LabelDiff(
            box, before, after, np.setdiff1d(now_hidden, hidden), np.setdiff1d(hidden, now_hidden)
        )
