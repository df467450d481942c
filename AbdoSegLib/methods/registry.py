"""The registry of segmentation methods. Each is imported only when it is chosen."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from AbdoSegLib.errors import InputError, MissingPackageError
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.methods.protocol import BodyRegion, Method
from AbdoSegLib.runtime.requirements import (
    FOR_ATLAS,
    ONNX_RUNTIME,
    TORCH,
    Package,
    find_missing_packages,
    require_packages,
)
from AbdoSegLib.storage.archives import read_archive_kind
from AbdoSegLib.storage.paths import DATA_DIRECTORY

DEFAULT_MODEL_PATH = DATA_DIRECTORY / "densevnet.npz"
DEFAULT_ATLAS_PATH = DATA_DIRECTORY / "atlas.npz"
AUTOMATIC = "auto"
# A preload and its consumer must not both fill the caches.
_LOADING_LOCK = threading.Lock()


@dataclass(frozen=True)
class Options:
    """The settings of `segment`.

    Without a `crop`, the abdomen is located automatically. `method` is "auto" or a registered name,
    such as "densevnet" or "atlas". `model` and `atlas` are archive paths. `device` is "auto",
    "cpu", "cuda" or "mps". `monte_carlo_samples` dropout samples are averaged; 0 is deterministic.

        segment(scan, Options(crop=read_roi("roi.mrk.json"), device="cpu"))
    """

    crop: RegionOfInterest | None = None
    model: Path = DEFAULT_MODEL_PATH
    device: str = "auto"
    monte_carlo_samples: int = 0
    method: str = AUTOMATIC
    atlas: Path = DEFAULT_ATLAS_PATH

    @property
    def needs_torch(self) -> bool:
        return bool(self.monte_carlo_samples) or self.device in ("cuda", "mps")

    @property
    def custom_settings(self) -> set[str]:
        """The names of the fields whose values only some methods accept."""
        is_custom = {
            "model": self.model != DEFAULT_MODEL_PATH,
            "atlas": self.atlas != DEFAULT_ATLAS_PATH,
            "device": self.device in ("cuda", "mps"),
            "monte_carlo_samples": bool(self.monte_carlo_samples),
        }
        return {name for name, value in is_custom.items() if value}

    @property
    def packages(self) -> tuple[Package, ...]:
        return select_method(self).get_packages(self)


@dataclass(frozen=True)
class MethodSpec:
    """What is known of a method before it is loaded. `load` imports what the method needs.

    `settings` are the `Options` fields that it accepts, and `file_setting` the one that holds an
    archive of `archive_kind`. Without a `body_region`, the loaded method decides by
    `needs_abdominal_ct`. Without a `modality`, any intensities are accepted. If `is_calibrated`,
    a confidence of 0 with the shipped model means that the scan shows no abdomen.
    """

    name: str
    display_name: str
    load: Callable[[Options], Method]
    get_packages: Callable[[Options], tuple[Package, ...]] = lambda options: ()
    settings: frozenset[str] = frozenset()
    file_setting: str | None = None
    archive_kind: str | None = None
    modality: Literal["CT"] | None = "CT"
    body_region: BodyRegion | None = BodyRegion.ABDOMEN
    is_calibrated: bool = False

    def get_file(self, options: Options) -> Path | None:
        return Path(getattr(options, self.file_setting)) if self.file_setting else None


METHODS: dict[str, MethodSpec] = {}


def register_method(spec: MethodSpec) -> None:
    """The automatic choice prefers methods in the order of registration."""
    if spec.name == AUTOMATIC or METHODS.setdefault(spec.name, spec) != spec:
        raise ValueError(f"the method name {spec.name!r} is already in use")


def select_method(options: Options) -> MethodSpec:
    """Return the first installed method that accepts `options`, else the last that accepts them."""
    candidates = _find_candidates(options)
    installed = (
        spec for spec in candidates if not find_missing_packages(*spec.get_packages(options))
    )
    return next(installed, candidates[-1])


def _find_candidates(options: Options) -> list[MethodSpec]:
    if options.method not in (AUTOMATIC, *METHODS):
        names = ", ".join((AUTOMATIC, *METHODS))
        raise InputError(f"There is no method {options.method!r}; use {names}.")
    requested = [spec for spec in METHODS.values() if options.method in (AUTOMATIC, spec.name)]
    candidates = [spec for spec in requested if options.custom_settings <= spec.settings]
    if not candidates:
        subject = "No method takes" if len(requested) > 1 else f"{options.method} does not take"
        settings = " with ".join(sorted(options.custom_settings))
        raise InputError(f"{subject} {settings}; choose one method, and only its own settings.")
    return candidates


def create_options_for_file(path: Path, device: str) -> Options:
    """Return the options that run the archive at `path` with the method of its kind."""
    remedy = "give a model, an atlas, a directory of results, densevnet or atlas"
    kind = read_archive_kind(path, remedy)
    for spec in METHODS.values():
        if spec.archive_kind == kind and spec.file_setting:
            settings: dict[str, Any] = {spec.file_setting: path}
            device = device if "device" in spec.settings else AUTOMATIC
            return Options(method=spec.name, device=device, **settings)
    raise InputError(f"{path} is an archive of kind {kind!r}, which no method runs; {remedy}.")


def load_method(options: Options) -> Method:
    """If the automatic choice fails to import, load the next method and add a warning."""
    spec = select_method(options)
    require_packages(*spec.get_packages(options))
    try:
        return spec.load(options)
    except (ImportError, OSError) as error:
        first_line = str(error).partition("\n")[0]
        cause = f"The runtime of {spec.name} does not load ({first_line})"
        candidates = _find_candidates(options)
        if spec is candidates[-1]:
            raise MissingPackageError(
                f"{cause}; run `abdoseg doctor`, or choose another method."
            ) from error
        fallback = candidates[candidates.index(spec) + 1]
        method = load_method(replace(options, method=fallback.name))
        method.warnings.append(f"{cause}, so the {fallback.name} was used, which is less accurate.")
        return method


def preload_method_in_background(options: Options) -> None:
    """Fill the caches that `load_method` uses, in a thread."""

    def preload() -> None:
        # `load_method` raises the same error later.
        with suppress(ImportError, OSError, InputError):
            select_method(options).load(options)

    threading.Thread(target=preload).start()


def _load_network(options: Options) -> Method:
    with _LOADING_LOCK:
        from AbdoSegLib.methods.neural.inference import Predictor
        from AbdoSegLib.networks.model_file import read_model

        model = _load_cached(read_model, options.model)
        return Predictor(model, options.device, options.monte_carlo_samples)


def _load_atlas(options: Options) -> Method:
    from AbdoSegLib.methods.atlas.inference import AtlasPredictor
    from AbdoSegLib.methods.atlas.store import load_atlas

    return AtlasPredictor(_load_cached(load_atlas, options.atlas))


def _load_cached[Loaded](load: Callable[[Path], Loaded], path: Path) -> Loaded:
    """Cache `load(path)` until the file changes."""
    path = Path(path)
    if not path.is_file():
        return load(path)
    status = path.stat()
    loaded: Loaded = _load_version(load, path.resolve(), status.st_ino, status.st_mtime_ns)
    return loaded


@lru_cache(2)
def _load_version(load: Callable[[Path], Any], path: Path, *version: int) -> Any:
    return load(path)


register_method(
    MethodSpec(
        "densevnet",
        "Network (DenseVNet)",
        _load_network,
        lambda options: (ONNX_RUNTIME, TORCH) if options.needs_torch else (ONNX_RUNTIME,),
        settings=frozenset({"model", "device", "monte_carlo_samples"}),
        file_setting="model",
        archive_kind="model",
        is_calibrated=True,
    )
)
register_method(
    MethodSpec(
        "atlas",
        "Atlas (less accurate)",
        _load_atlas,
        lambda options: FOR_ATLAS,
        settings=frozenset({"atlas"}),
        file_setting="atlas",
        archive_kind="atlas",
        modality=None,
        body_region=None,
        is_calibrated=True,
    )
)
