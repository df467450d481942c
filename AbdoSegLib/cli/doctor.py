"""`abdoseg doctor`."""

import platform
from argparse import Namespace
from importlib import import_module, metadata

from AbdoSegLib import __version__
from AbdoSegLib.networks.devices import choose_device
from AbdoSegLib.runtime.requirements import BUNDLED, FOR_TRAINING, ONNX_RUNTIME, PACKAGES, Package

# Importing this module, rather than the package itself, turns its telemetry off.
CHECKED_MODULES = {ONNX_RUNTIME: "AbdoSegLib.networks.onnx_engine"}


def run(arguments: Namespace) -> None:
    print(f"AbdoSeg {__version__}, Python {platform.python_version()}, {platform.platform()}")
    problems = {
        package: _find_import_problem(package) for package in (*BUNDLED, *PACKAGES, *FOR_TRAINING)
    }
    for package, problem in problems.items():
        scope = "needed only for" if package in FOR_TRAINING else "needed for"
        state = f"{problem}; {scope} {package.purpose}" if problem else _get_version(package)
        print(f"{package.name:<14}{state}")
    print(f"The network runs on: {choose_device('auto')}")
    if requirements := [
        f'"{package.requirement}"' for package in (*BUNDLED, *PACKAGES) if problems[package]
    ]:
        print(f"To fix this, run: python -m pip install {' '.join(requirements)}")
        print("In Slicer, press Install in the AbdoSeg panel instead.")
    else:
        print("Nothing is missing.")


def _find_import_problem(package: Package) -> str | None:
    if not package.is_installed:
        return "missing"
    try:
        import_module(CHECKED_MODULES.get(package, package.module))
    except (ImportError, OSError, ValueError) as error:
        return "does not load (" + str(error).partition("\n")[0] + ")"
    return None


def _get_version(package: Package) -> str:
    try:
        return metadata.version(package.name)
    except metadata.PackageNotFoundError:
        # Slicer builds some packages itself, without distribution metadata.
        return "installed"
