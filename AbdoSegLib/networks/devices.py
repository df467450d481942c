"""Device selection. torch is imported only if a GPU may be present."""

import ctypes
import sys
from contextlib import suppress

from AbdoSegLib.errors import DeviceUnavailableError
from AbdoSegLib.runtime.requirements import TORCH


def has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def prefers_mixed_precision(device: str) -> bool:
    """GPUs from the Ampere generation on have bfloat16, which needs no scaling of the loss."""
    import torch

    return device == "cuda" and torch.cuda.get_device_capability()[0] >= 8


def choose_device(requested: str) -> str:
    """Resolve `auto` to CUDA or the CPU. Never to MPS, whose 3D convolution has been wrong."""
    if requested == "auto":
        with suppress(ImportError, OSError):
            if TORCH.is_installed and has_cuda_driver() and _is_available("cuda"):
                return "cuda"
        return "cpu"
    if requested != "cpu" and not _is_available(requested):
        raise DeviceUnavailableError(
            f"PyTorch finds no {requested} device here; choose auto or cpu."
        )
    return requested


def _is_available(device: str) -> bool:
    import torch

    if device == "cuda":
        return torch.cuda.is_available()
    return device == "mps" and torch.backends.mps.is_available()
