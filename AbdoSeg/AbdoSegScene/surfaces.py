"""The surfaces of a label map, updated in short steps where its labels have changed."""

import math
import time
from collections.abc import Callable, Iterator, Mapping

from AbdoSegLib.anatomy import Structure
from AbdoSegLib.imaging.volume import Box, Volume, compute_box_union
from AbdoSegLib.surfaces.extraction import Surfaces
from AbdoSegLib.surfaces.mesh import Mesh
from AbdoSegScene.jobs import Job, JobQueue, Steps
from AbdoSegScene.models import OrganModels

TICK_BUDGET_S = 0.03
# Updating a larger box would block the main thread, so the worker rebuilds all surfaces.
MAX_CHANGE_ML = 600


class LiveSurfaces:
    """`labels` changes in place. `get_segments` returns the structure for each segment ID."""

    def __init__(
        self,
        labels: Volume,
        get_segments: Callable[[], Mapping[str, Structure]],
        models: OrganModels,
        jobs: JobQueue,
        surfaces: Surfaces | None,
    ) -> None:
        self.models, self.revision = models, 0
        self._labels, self._get_segments, self._jobs = labels, get_segments, jobs
        self._surfaces = surfaces
        self._changes: list[tuple[Box, set[int]]] = []
        self._steps: Iterator[None] | None = None
        self._rebuild_job: Job | None = None
        if surfaces is None:
            self.rebuild_in_worker()
        else:
            self._steps = self._update_models(surfaces)

    @property
    def is_up_to_date(self) -> bool:
        """Whether no work is pending. That work may have ended with an `error`."""
        is_rebuilding = self._rebuild_job is not None and self._rebuild_job.is_active
        return not is_rebuilding and not self._changes and self._steps is None

    @property
    def error(self) -> Exception | None:
        return self._rebuild_job.error if self._rebuild_job else None

    @property
    def meshes(self) -> dict[Structure, Mesh]:
        meshes = self._surfaces.meshes if self._surfaces else {}
        return {s: meshes[s.id] for s in self._get_segments().values() if s.id in meshes}

    def invalidate(self, box: Box, label_values: set[int]) -> None:
        if label_values:
            self._changes.append((box, label_values))

    def process_pending_work(self) -> None:
        if self._rebuild_job and self._rebuild_job.is_active:
            return
        if self._steps is None and self._changes:
            box = compute_box_union(*(box for box, _ in self._changes))
            grid = self._labels.grid.crop_to_box(box)
            if self._surfaces is None or math.prod(grid.shape) * grid.voxel_ml > MAX_CHANGE_ML:
                self.rebuild_in_worker()
                return
            label_values = {value for _, values in self._changes for value in values}
            self._steps = self._update_surfaces(self._surfaces, box, label_values)
            self._changes.clear()
        deadline = time.monotonic() + TICK_BUDGET_S
        while self._steps and time.monotonic() < deadline:
            if next(self._steps, self) is self:
                self._steps = None
                self.revision += 1

    def rebuild_in_worker(self) -> None:
        def rebuild_surfaces() -> Steps[None]:
            self._changes.clear()
            surfaces = yield (Surfaces, self._labels.with_array(self._labels.array.copy()))
            self._surfaces, self._steps = surfaces, self._update_models(surfaces)

        self._surfaces = self._steps = None
        self._changes.clear()
        self._rebuild_job = self._jobs.submit(Job(self, rebuild_surfaces()))

    def _update_surfaces(
        self, surfaces: Surfaces, box: Box, label_values: set[int]
    ) -> Iterator[None]:
        yield from surfaces.iterate_update(self._labels.array, box, label_values)
        yield from self._update_models(surfaces)

    def _update_models(self, surfaces: Surfaces) -> Iterator[None]:
        segments, meshes = self._get_segments(), surfaces.meshes
        for segment_id in self.models.find_outdated_segments(segments, meshes):
            structure = segments.get(segment_id)
            mesh = meshes.get(structure.id) if structure else None
            self.models.update_model(segment_id, structure, mesh)
            yield
