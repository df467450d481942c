"""A label map and the undo history of its corrections."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from AbdoSegLib.anatomy import KNOWN_STRUCTURES, MAX_LABEL, Structure
from AbdoSegLib.correction.classifier import estimate_similarity_logits, predict_logits
from AbdoSegLib.correction.local_graph_cut import LabelDiff, compute_stroke_diff
from AbdoSegLib.correction.overlaps import OverlappingLabels
from AbdoSegLib.correction.strokes import Stroke, extract_strokes
from AbdoSegLib.errors import InputError, LabelAlignmentError
from AbdoSegLib.imaging.intensity import SOFT_TISSUE_WINDOW_HU
from AbdoSegLib.imaging.limits import compute_non_ct_window
from AbdoSegLib.imaging.volume import Array, Box, Volume, compute_bounding_box, offset_box
from AbdoSegLib.quality.probabilities import Probabilities
from AbdoSegLib.runtime.requirements import MAXFLOW, require_packages
from AbdoSegLib.segmentation import Segmentation
from AbdoSegLib.segmentation.alignment import validate_alignment
from AbdoSegLib.segmentation.overlaps import NO_KEYS, create_precedence_table, decode_keys


@dataclass(frozen=True, eq=False)
class HistoryEntry:
    """A stroke and its change. Without a stroke, the change is an edit by another tool."""

    stroke: Stroke | None
    change: LabelDiff


History = tuple[HistoryEntry, ...]


class Corrector:
    """Corrects a label map in place with strokes.

    `labels` is a uint8 array of the shape of `scan.array`, which is in HU. The method's
    `probabilities` are optional, and improve the result.

        corrector = Corrector(scan, result.labels.array.copy(), result.probabilities)
        corrector.draw(Stroke(PANCREAS.id, voxels))
        corrector.undo()
    """

    def __init__(
        self,
        scan: Volume,
        labels: Array,
        probabilities: Probabilities | None = None,
        steps: History = (),
        *,
        structures: Iterable[Structure] = (),
        hidden_keys: Array = NO_KEYS,
    ) -> None:
        """`steps` already led to `labels`, which hides the segment voxels in `hidden_keys`."""
        self.scan = _rescale_to_soft_tissue(scan)
        self.labels = labels
        self.probabilities = probabilities or {}
        self.steps = steps
        self._state = OverlappingLabels(labels, hidden_keys, create_precedence_table(()))
        self.set_structures(structures)
        self._redo_stack: list[History] = []
        self._undo_stack = [steps[:count] for count in range(len(steps))]

    def set_structures(self, structures: Iterable[Structure]) -> None:
        """Set the label table. Other label values have their meaning from the registry."""
        self.structures = {s.id: s for s in (*KNOWN_STRUCTURES, *structures)}
        self._state.precedence = create_precedence_table(self.structures.values())

    @property
    def hidden_keys(self) -> Array:
        return self._state.hidden_keys

    @property
    def can_undo(self) -> bool:
        return bool(self._undo_stack)

    @property
    def can_redo(self) -> bool:
        return bool(self._redo_stack)

    def draw(self, stroke: Stroke) -> LabelDiff:
        """Apply `stroke` to `labels`, and return the change.

        The change reaches 22 to 60 mm from the stroke, by its length. A stroke outside the scan
        raises `InputError`, and changes nothing.

            corrector.draw(Stroke(PANCREAS.id, np.array([[40, 250, 260], [40, 250, 261]])))
        """
        voxels = stroke.voxels
        if not len(voxels) or voxels.min() < 0 or (voxels >= self.labels.shape).any():
            raise InputError(
                f"The stroke lies outside the scan (shape {self.labels.shape}), or is empty; "
                "draw it on the scan."
            )
        if not 0 <= stroke.label <= MAX_LABEL or (stroke.removes and not stroke.label):
            raise InputError(
                f"A stroke has the id {stroke.label}; use a structure's id from 1 to "
                f"{MAX_LABEL}, or 0 without `removes` for background."
            )
        change = self.compute_change(stroke)
        self._push_undo_state()
        return self._append_entry(stroke, change)

    def record_edit(
        self, box: Box, edited: Array, hidden_keys: Array = NO_KEYS
    ) -> LabelDiff | None:
        """Adopt another tool's edit: the flattened labels in `box`, and all that they hide."""
        hidden = np.setdiff1d(hidden_keys, self.hidden_keys, assume_unique=True)
        unhidden = np.setdiff1d(self.hidden_keys, hidden_keys, assume_unique=True)
        is_changed = self.labels[box] != edited
        indices, _ = decode_keys(np.append(hidden, unhidden), self.labels.shape)
        is_changed[tuple(i - span.start for i, span in zip(indices, box, strict=True))] = True
        if (local_box := compute_bounding_box(is_changed)) is None:
            return None
        box = offset_box(box, local_box)
        change = LabelDiff(box, self.labels[box].copy(), edited[local_box].copy(), hidden, unhidden)
        self._push_undo_state()
        return self._append_entry(None, change)

    def undo(self) -> list[LabelDiff]:
        """Revert the last operation, if there is one, and return the changes in order.

        Each has the `box` of `labels` that it changed.

            changed_boxes = [change.box for change in corrector.undo()]
        """
        if not self._undo_stack:
            return []
        self._redo_stack.append(self.steps)
        return self._restore_history(self._undo_stack.pop())

    def redo(self) -> list[LabelDiff]:
        """Repeat the last undone operation, and return the changes in order.

        corrector.undo()
        corrector.redo()
        """
        if not self._redo_stack:
            return []
        self._undo_stack.append(self.steps)
        return self._restore_history(self._redo_stack.pop())

    def delete(self, number: int) -> list[LabelDiff]:
        """Remove the stroke or edit at index `number`, from 0, and recompute the later ones.

        Return the changes in order. `undo` reverts the deletion.

            corrector.delete(0)
        """
        return list(self.iterate_delete(number))

    def iterate_delete(self, index: int) -> Iterator[LabelDiff]:
        """Yield the changes of `delete` one by one. Exhaust it before any other operation."""
        index = range(len(self.steps))[index]
        later = self.steps[index + 1 :]
        require_packages(MAXFLOW)
        self._push_undo_state()
        yield from self._restore_history(self.steps[:index])
        for step in later:
            if step.stroke:
                yield self._append_entry(step.stroke, self.compute_change(step.stroke))
            else:
                yield self._append_entry(None, self._state.replay_edit(step.change))

    def _push_undo_state(self) -> None:
        self._undo_stack.append(self.steps)
        self._redo_stack.clear()

    def compute_change(
        self, stroke: Stroke, other_strokes: Sequence[Stroke] | None = None
    ) -> LabelDiff:
        """`other_strokes` constrain the result, and default to the strokes in the history."""
        if other_strokes is None:
            other_strokes = [step.stroke for step in self.steps if step.stroke]
        structure = self.structures.get(stroke.label)
        uses_classifier = stroke.removes or not stroke.label
        uses_classifier |= structure is not None and structure.uses_stroke_classifier
        estimate_logits = predict_logits if uses_classifier else estimate_similarity_logits
        with self._state.expose_segment(stroke.label):
            change = compute_stroke_diff(
                self.scan, self.labels, stroke, other_strokes, self.probabilities, estimate_logits
            )
        return self._state.resolve_stroke(stroke, change)

    def draw_together(self, strokes: Sequence[Stroke]) -> None:
        """Draw strokes that each constrain all the others."""
        self._push_undo_state()
        for stroke in strokes:
            other_strokes = [other for other in strokes if other is not stroke]
            self._append_entry(stroke, self.compute_change(stroke, other_strokes))

    def _append_entry(self, stroke: Stroke | None, change: LabelDiff) -> LabelDiff:
        self._state.apply_change(change)
        self.steps += (HistoryEntry(stroke, change),)
        return change

    def _restore_history(self, steps: History) -> list[LabelDiff]:
        common_count = sum(
            current is target for current, target in zip(self.steps, steps, strict=False)
        )
        changes = [step.change.invert() for step in reversed(self.steps[common_count:])]
        changes += [step.change for step in steps[common_count:]]
        for change in changes:
            self._state.apply_change(change)
        self.steps = steps
        return changes


def correct(
    scan: Volume,
    segmentation: Segmentation,
    stroke_image: Volume,
    probabilities: Probabilities | None = None,
) -> Segmentation:
    """Apply all strokes of `stroke_image` at once, and return a new segmentation.

    In `stroke_image`, 0 is no stroke, k is the structure of label value k, and 255 is background.
    It and `segmentation` must be on the grid of `scan`, which is in HU.

        corrected = correct(scan, segmentation, read_labels("strokes.nii.gz"))
    """
    for name, volume in (("labels", segmentation.labels), ("strokes", stroke_image)):
        if not volume.grid.matches(scan.grid):
            raise LabelAlignmentError(
                f"The {name} ({volume.grid.describe()}) are on another grid than the CT "
                f"({scan.grid.describe()}); draw them on this CT."
            )
    validate_alignment(scan, segmentation)
    strokes = extract_strokes(stroke_image)
    corrector = Corrector(
        scan,
        segmentation.labels.array.copy(),
        probabilities or segmentation.metadata.probabilities,
        structures=segmentation.structures,
        hidden_keys=segmentation.find_hidden_keys(),
    )
    stroked_values = {stroke.label for stroke in strokes} - {0}
    if unknown := sorted(stroked_values - corrector.structures.keys()):
        raise InputError(
            f"The strokes have the id {unknown[0]}, which names no structure; use a standard "
            "structure's id, an id from the labels, or 255 for none."
        )
    corrector.draw_together(strokes)
    label_values = sorted(stroked_values | {structure.id for structure in segmentation.structures})
    metadata = segmentation.metadata
    return Segmentation.from_hidden_keys(
        scan.with_array(corrector.labels),
        corrector.hidden_keys,
        tuple(corrector.structures[value] for value in label_values),
        metadata.apply_edits(scan.grid, [stroke.voxels for stroke in strokes])
        if strokes
        else metadata,
    )


def _rescale_to_soft_tissue(scan: Volume) -> Volume:
    """Map a scan that is not a CT, as a custom atlas may segment, to the soft-tissue window."""
    if (window := compute_non_ct_window(scan)) is None:
        return scan
    low, high = window
    gain = (SOFT_TISSUE_WINDOW_HU[1] - SOFT_TISSUE_WINDOW_HU[0]) / (high - low)
    return scan.with_array((scan.array.astype(np.float32) - low) * gain + SOFT_TISSUE_WINDOW_HU[0])
