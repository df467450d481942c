"""The packages that AbdoSeg uses, and what each is needed for."""

from dataclasses import dataclass
from importlib.util import find_spec

from AbdoSegLib.errors import MissingPackageError


@dataclass(frozen=True)
class Package:
    name: str
    module: str
    minimum: str
    purpose: str

    @property
    def requirement(self) -> str:
        return f"{self.name}>={self.minimum}"

    @property
    def is_installed(self) -> bool:
        return find_spec(self.module) is not None


# Intel Macs have no later release.
ONNX_RUNTIME = Package("onnxruntime", "onnxruntime", "1.23", "the network")
MAXFLOW = Package("PyMaxflow", "maxflow", "1.3.2", "strokes and the atlas")
SKIMAGE = Package("scikit-image", "skimage", "0.26", "the atlas and ERCP")
# Later releases need a newer Pillow than Slicer's.
REPORTLAB = Package("reportlab", "reportlab", "5.1", "exporting a plan")
NOTO_SANS = Package("fontpkg-noto-sans", "fontpkg_noto_sans", "2.15", "the font of plan.pdf")
# Slicer's Install button adds these.
PACKAGES = (ONNX_RUNTIME, MAXFLOW, SKIMAGE, REPORTLAB, NOTO_SANS)
# Slicer has these, and AbdoSeg never replaces them there.
BUNDLED = (
    Package("numpy", "numpy", "2.4", "everything"),
    Package("scipy", "scipy", "1.17", "everything"),
    Package("SimpleITK", "SimpleITK", "2.5.5", "everything"),
    Package("vtk", "vtkmodules", "9.6", "surfaces"),
    Package("pillow", "PIL", "12.2", "pictures"),
    Package("pydicom", "pydicom", "3.0.2", "DICOM SEG"),
    Package("highdicom", "highdicom", "0.27", "DICOM SEG"),
)
# An old GPU may need an old torch in Slicer. Earlier versions lack numpy 2 on some platforms.
TORCH = Package("torch", "torch", "2.4.1", "training, a GPU and --monte-carlo")
ONNX = Package("onnx", "onnx", "1.24", "training")
FOR_TRAINING = (TORCH, ONNX)
FOR_ATLAS = (MAXFLOW, SKIMAGE)
FOR_PDF = (REPORTLAB, NOTO_SANS)


def find_missing_packages(*packages: Package) -> list[Package]:
    return [package for package in packages if not package.is_installed]


def require_packages(*packages: Package) -> None:
    if missing := find_missing_packages(*packages):
        names = " ".join(package.name for package in missing)
        remedy = f"run `pip install {names}`"
        if set(missing) <= set(PACKAGES):
            remedy = f"press Install in Slicer's AbdoSeg panel, or {remedy} elsewhere"
        raise MissingPackageError(
            f"{names.replace(' ', ' and ')} must be installed for this; {remedy}."
        )
