"""Installing the packages that Slicer lacks, with the user's consent."""

import importlib
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

from AbdoSegLib.errors import InputError
from AbdoSegLib.networks.devices import has_cuda_driver
from AbdoSegLib.runtime.requirements import TORCH, Package

DECLINED_MESSAGE = "The installation was declined."


def build_constraints() -> str:
    """Pin every installed distribution, so that pip can add packages but replace none."""
    # Of two copies, Python imports the first.
    versions = {
        distribution.name.lower(): distribution.version
        for distribution in reversed(list(metadata.distributions()))
        if distribution.metadata["Name"]
    }
    return "".join(f"{name}=={version}\n" for name, version in sorted(versions.items()))


def install_packages(packages: Sequence[Package]) -> None:
    """Slicer asks first, shows pip's progress, and offers a restart if one is needed."""
    with _constrain_installation() as constraints_path:
        try:
            importlib.import_module("slicer.packaging").pip_ensure(
                [package.requirement for package in packages],
                constraints=constraints_path,
                requester="AbdoSeg",
            )
        except RuntimeError as error:
            raise InputError(DECLINED_MESSAGE) from error


def can_install_gpu_support() -> bool:
    return not TORCH.is_installed and has_cuda_driver()


def install_gpu_support() -> None:
    """Slicer's PyTorch extension asks first, and picks the build that suits the driver."""
    try:
        logic = importlib.import_module("PyTorchUtils").PyTorchUtilsLogic()
    except ModuleNotFoundError as error:
        raise InputError(
            "To use the GPU, add the PyTorch extension in Slicer's Extensions Manager, restart "
            "Slicer, and press this button again. Segmenting on the CPU does not need it."
        ) from error
    with _constrain_installation() as constraints_path:
        # The extension takes no constraints, but its pip process inherits this variable. pip splits
        # the value at spaces, which a URI does not have.
        previous = os.environ.get("PIP_CONSTRAINT", "")
        os.environ["PIP_CONSTRAINT"] = f"{previous} {constraints_path.as_uri()}"
        try:
            torch = logic.installTorch(
                askConfirmation=True, torchVersionRequirement=f">={TORCH.minimum}"
            )
        finally:
            os.environ["PIP_CONSTRAINT"] = previous
    if torch is None:
        raise InputError(DECLINED_MESSAGE)


@contextmanager
def _constrain_installation() -> Iterator[Path]:
    """Yield a constraints file, and turn a failure of pip into an `InputError`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "constraints.txt")
        path.write_text(build_constraints())
        try:
            yield path
        except subprocess.CalledProcessError as error:
            raise InputError(
                "The installation failed; Slicer's error log has pip's reason. Without internet, "
                "see Install in the user guide."
            ) from error
        finally:
            importlib.invalidate_caches()
