"""A route: points along the gut, with the organ that holds each."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import ndimage

from AbdoSegLib.anatomy import DUODENUM, ESOPHAGUS, STOMACH, Structure
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Array, Volume

GUT = (ESOPHAGUS, STOMACH, DUODENUM)
GUT_IDS = [structure.id for structure in GUT]
STEP_MM = 1.5
CONTROL_POINT_STEP_MM = 10.0
MAX_LENGTH_MM = 3000
# A shorter run outside the labels is a voxelization artifact.
MIN_BRIDGE_POINTS = 2
TANGENT_SIGMA_MM = 6.0


def resample_polyline(points: Array, step_mm: float) -> Array:
    """Resample a polyline at `step_mm` or less. Columns after the third are interpolated too."""
    lengths_mm = np.append(0, np.cumsum(np.linalg.norm(np.diff(points[:, :3], axis=0), axis=1)))
    arc_lengths_mm = np.linspace(
        0, lengths_mm[-1], max(int(np.ceil(lengths_mm[-1] / step_mm)), 1) + 1
    )
    return np.column_stack([np.interp(arc_lengths_mm, lengths_mm, column) for column in points.T])


def normalize_vectors(vectors: Array) -> Array:
    unit_vectors: Array = vectors / np.maximum(
        np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9
    )
    return unit_vectors


def compute_normal_directions(directions: Array, count: int) -> Array:
    """Return (N, count, 3) unit vectors, evenly spaced in the plane normal to each direction."""
    first = normalize_vectors(np.cross(directions, [0.13, 0.21, 0.97]))
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)[:, None]
    second = np.cross(directions, first)
    return np.asarray(np.cos(angles) * first[:, None] + np.sin(angles) * second[:, None])


@dataclass(frozen=True, eq=False)
class Route:
    """`organ_ids` has the id of the gut at each point, or 0 outside it.

    The columns of `patient_rotation` are the patient's right, anterior and superior in RAS.
    """

    points_ras: Array
    organ_ids: Array
    patient_rotation: Array = field(default_factory=lambda: np.eye(3))

    @classmethod
    def from_points(
        cls, points_ras: Array, labels: Volume, patient_rotation: Array | None = None
    ) -> "Route":
        length_mm = np.linalg.norm(np.diff(points_ras, axis=0), axis=1).sum()
        if not STEP_MM <= length_mm <= MAX_LENGTH_MM:
            raise InputError(
                f"The route would be {length_mm:.0f} mm long; check the labels and any waypoints."
            )
        points = resample_polyline(points_ras, STEP_MM)
        label_values = labels.sample_nearest(points)
        organ_ids = np.where(np.isin(label_values, GUT_IDS), label_values, 0)
        return cls(points, organ_ids, np.eye(3) if patient_rotation is None else patient_rotation)

    @cached_property
    def distances_mm(self) -> Array:
        steps = np.linalg.norm(np.diff(self.points_ras, axis=0), axis=1)
        return np.append(0, np.cumsum(steps))

    @property
    def length_mm(self) -> float:
        return float(self.distances_mm[-1])

    @property
    def control_points_ras(self) -> Array:
        """The route resampled at `CONTROL_POINT_STEP_MM`, for an editable spline."""
        return resample_polyline(self.points_ras, CONTROL_POINT_STEP_MM)

    @cached_property
    def bridges(self) -> list[tuple[int, int]]:
        """The first and last index of each run of points outside the gut's labels."""
        runs = ndimage.find_objects(ndimage.label(self.organ_ids == 0)[0])
        return [(s.start, s.stop - 1) for (s,) in runs if s.stop - s.start >= MIN_BRIDGE_POINTS]

    @cached_property
    def junction_index(self) -> int | None:
        """The index at which the esophagus meets the stomach, if the route has both."""
        in_stomach = np.flatnonzero(self.organ_ids == STOMACH.id)
        if not len(in_stomach) or ESOPHAGUS.id not in self.organ_ids[: in_stomach[0]]:
            return None
        return int(in_stomach[0])

    @cached_property
    def duodenal_depths_mm(self) -> Array:
        """The distance of each point past the start of the duodenum, and 0 before that."""
        start_mm = self.distances_mm[self.organ_ids == DUODENUM.id].min(initial=np.inf)
        depths_mm: Array = np.maximum(self.distances_mm - start_mm, 0)
        return depths_mm

    def measure_from_junction(self, index: int) -> float | None:
        if self.junction_index is None:
            return None
        return float(self.distances_mm[index] - self.distances_mm[self.junction_index])

    def find_nearest_index(self, point_ras: Array, organ: Structure) -> int:
        """Return the index of the nearest point in `organ`, or anywhere if the route lacks it."""
        distances_mm = np.linalg.norm(self.points_ras - point_ras, axis=1)
        return int(np.lexsort((distances_mm, self.organ_ids != organ.id))[0])

    @cached_property
    def tangents(self) -> Array:
        """The shaft's forward direction: unit tangents smoothed by `TANGENT_SIGMA_MM`."""
        derivatives = np.gradient(self.points_ras, axis=0)
        return normalize_vectors(
            ndimage.gaussian_filter1d(
                derivatives, TANGENT_SIGMA_MM / STEP_MM, axis=0, mode="nearest"
            )
        )

    @cached_property
    def normals(self) -> Array:
        """The probe's direction at a turn of 0: posterior at first, then parallel-transported."""
        normal, normals = self.patient_rotation @ [0.01, -1.0, 0.02], []
        for tangent in self.tangents:
            normal = normalize_vectors(normal - tangent * (tangent @ normal))
            normals.append(normal)
        return np.array(normals)

    def compute_facing(self, index: int, turn_deg: float | Array) -> Array:
        """Positive turns are clockwise as the operator looks along the shaft."""
        normal, turns = self.normals[index], np.expand_dims(np.radians(turn_deg), -1)
        binormal = np.cross(self.tangents[index], normal)
        return np.asarray(np.cos(turns) * normal + np.sin(turns) * binormal)

    def compute_turn_angle(self, index: int, direction: Array) -> float:
        sine, cosine = (direction @ self.compute_facing(index, turn) for turn in (90, 0))
        return float(np.degrees(np.arctan2(sine, cosine)))
