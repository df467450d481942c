"""From a scan and a region to labels on the scan's own grid."""

from collections.abc import Callable

import numpy as np

from AbdoSegLib.anatomy import StructureTable
from AbdoSegLib.errors import MissingPackageError, ScanRefusedError
from AbdoSegLib.imaging.resampling import resample_windowed
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.scores import compute_labels_from_scores
from AbdoSegLib.imaging.volume import Array, Grid, Volume
from AbdoSegLib.methods.neural.confidence_filtering import (
    FilteredPrediction,
    remove_low_confidence_components,
)
from AbdoSegLib.methods.protocol import Prediction
from AbdoSegLib.networks.devices import choose_device
from AbdoSegLib.networks.model_file import SIZE_STEP, Preprocessing, StoredModel
from AbdoSegLib.quality.provenance import Provenance
from AbdoSegLib.runtime.requirements import TORCH

# About 500 x 500 x 1000 mm at the shipped model's spacing.
MAX_INPUT_VOXELS = 32_000_000


class Predictor:
    """Runs a model, with dropout if `sample_count` > 0. After a GPU fails, it uses the CPU."""

    needs_abdominal_ct = True

    def __init__(self, model: StoredModel, device: str = "auto", sample_count: int = 0) -> None:
        self.model, self.sample_count = model, sample_count
        self.device = choose_device(device)
        self.warnings: list[str] = []
        self._compute_logits = self._load_engine()

    @property
    def structures(self) -> StructureTable:
        return self.model.structures

    @property
    def provenance(self) -> Provenance:
        return Provenance("densevnet", self.model.name, self.device, self.sample_count)

    def predict(self, scan: Volume, region: RegionOfInterest) -> Prediction:
        filtered = self._predict_scores(scan, region)
        target = scan.grid.crop_to_box(scan.grid.find_enclosing_box(region.corners_ras()))
        labels = compute_labels_from_scores(filtered.scores, target)
        return Prediction(labels, filtered.probabilities, filtered.confidence, filtered.uncertain)

    def compute_confidence(self, scan: Volume, region: RegionOfInterest) -> float:
        return self._predict_scores(scan, region).confidence

    def _predict_scores(self, scan: Volume, region: RegionOfInterest) -> FilteredPrediction:
        preprocessing = self.model.preprocessing
        grid = create_input_grid(region, preprocessing)
        logits = self._run_network(
            preprocessing.normalize(resample_windowed(scan, grid, preprocessing.window_hu))
        )
        logit_grid = Grid.create_axis_aligned(region.center_ras, logits.shape[1:], 2 * grid.spacing)
        return remove_low_confidence_components(logits, logit_grid, self.structures)

    def _run_network(self, image: Array) -> Array:
        if self.device != "cpu":
            try:
                return self._compute_logits(image)
            except RuntimeError as error:
                cause = str(error).partition("\n")[0]
                self.warnings.append(
                    f"The {self.device} device failed, so the CPU was used ({cause})."
                )
                self.device = "cpu"
                self._compute_logits = self._load_engine()
        logits = self._compute_logits(image)
        # The sum is not finite if any logit is not.
        if not np.isfinite(logits.sum()):
            raise self.model.create_damage_error()
        return logits

    def _load_engine(self) -> Callable[[Array], Array]:
        if self.model.graph and self.device == "cpu" and not self.sample_count:
            from AbdoSegLib.networks.onnx_engine import get_engine

            return get_engine(self.model).compute_logits
        if self.model.graph is None and not TORCH.is_installed:
            raise MissingPackageError(
                f"The model {self.model.path} is from AbdoSeg 0.2.0 or earlier, and needs PyTorch "
                "once; convert it with `scripts/abdoseg migrate MODEL -o NEW_MODEL`."
            )
        from AbdoSegLib.networks.torch_engine import TorchEngine

        return TorchEngine(self.model, self.device, self.sample_count).compute_logits


def create_input_grid(region: RegionOfInterest, preprocessing: Preprocessing) -> Grid:
    extent = region.size_mm[::-1]
    if preprocessing.spacing_mm is None:
        assert preprocessing.shape is not None
        return Grid.create_axis_aligned(
            region.center_ras, preprocessing.shape, extent / preprocessing.shape
        )
    shape = SIZE_STEP * np.ceil(extent / preprocessing.spacing_mm / SIZE_STEP - 1e-3)
    if shape.prod() > MAX_INPUT_VOXELS:
        raise ScanRefusedError(
            "The crop is far larger than an abdomen; draw a smaller one, or none."
        )
    return Grid.create_axis_aligned(region.center_ras, shape, preprocessing.spacing_mm)
