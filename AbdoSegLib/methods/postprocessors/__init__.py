"""The registry of postprocessors, which run after any method or on imported labels."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name

from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.methods.protocol import BodyRegion
from AbdoSegLib.runtime.requirements import Package, require_packages
from AbdoSegLib.segmentation import Segmentation

type PostprocessorFunction = Callable[[Volume, Segmentation], Segmentation]


@dataclass(frozen=True)
class Postprocessor:
    """`entry_point` is "module:function", and is imported on first use.

    The function takes a scan and a segmentation on its grid, modifies neither, and returns a
    segmentation on that grid. With a `body_region`, it runs only on CT of that region.
    """

    name: str
    entry_point: str
    body_region: BodyRegion | None = None
    packages: tuple[Package, ...] = ()

    def load_function(self) -> PostprocessorFunction:
        require_packages(*self.packages)
        function: PostprocessorFunction = resolve_name(self.entry_point)
        return function


POSTPROCESSORS: dict[str, Postprocessor] = {}


def register_postprocessor(postprocessor: Postprocessor) -> None:
    """Postprocessors run in the order of registration."""
    if POSTPROCESSORS.setdefault(postprocessor.name, postprocessor) != postprocessor:
        raise ValueError(f"another postprocessor is registered as {postprocessor.name!r}")


def apply_postprocessors(
    scan: Volume, segmentation: Segmentation, body_region: BodyRegion = BodyRegion.ABDOMEN
) -> Segmentation:
    if not segmentation.labels.grid.matches(scan.grid):
        raise ValueError(
            f"the segmentation's grid (shape {segmentation.labels.grid.shape}) does not match the "
            f"scan's (shape {scan.grid.shape})"
        )
    for postprocessor in POSTPROCESSORS.values():
        if postprocessor.body_region in (None, body_region):
            segmentation = postprocessor.load_function()(scan, segmentation)
    return segmentation


register_postprocessor(
    Postprocessor(
        "contrast_phase", f"{__name__}.contrast:flag_unenhanced_vessels", BodyRegion.ABDOMEN
    )
)
register_postprocessor(
    Postprocessor("vessel_tracing", f"{__name__}.vessels:trace_vessels", BodyRegion.ABDOMEN)
)
