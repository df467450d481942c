"""Label schemes: what the values of a label map without its own table mean."""

import json
import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

import numpy as np
from scipy import linalg, ndimage

from AbdoSegLib.anatomy import FIRST_CUSTOM_LABEL, KNOWN_STRUCTURES, LIVER, REGISTRY
from AbdoSegLib.anatomy.terminology import SegmentDescription
from AbdoSegLib.errors import LabelSchemeError
from AbdoSegLib.imaging.volume import Array, Volume, get_boundary_voxels
from AbdoSegLib.storage.paths import DATA_DIRECTORY
from AbdoSegLib.storage.tables import read_table

DEFAULT_SCHEME = "abdoseg"
SCHEME_PATHS = {
    path.stem.removeprefix("label_scheme_"): path
    for path in sorted(DATA_DIRECTORY.glob("label_scheme_*.csv"))
}
STATISTICS_PATH = DATA_DIRECTORY / "organ_statistics.csv"
STATISTICS_COLUMNS = ("right_mm", "anterior_mm", "superior_mm", "volume_ml")
SAMPLING_MM = 3.0
# The units of misfit: a centroid's distance from its expected position, and the log ratio by
# which a volume exceeds the median or, as a scan's ends and surgery can cause, falls short of it.
POSITION_SCALE_MM, EXCESS_SCALE, DEFICIT_SCALE = 30.0, 0.6, 1.5
# Above this misfit the anatomy contradicts a scheme. Below the second value it supports one.
CONTRADICTING_MISFIT, FITTING_MISFIT = 1.8, 1.5
# Smaller label maps are annotations or fragments, whose shape proves nothing.
MIN_TOTAL_VOLUME_ML = 100
# A smaller label is often a false positive, and its centroid would skew the rigid fit.
MIN_VOLUME_ML = 2
FEW_ORGANS = 3
# Schemes share some values, so one that fits this much better also contradicts ours.
CLEARLY_BETTER_RATIO = 1.4


def load_scheme(scheme: str | Path) -> list[SegmentDescription]:
    """`scheme` is a built-in name, a CSV file with `id` and `name`, or nnU-Net's dataset.json."""
    path = SCHEME_PATHS.get(str(scheme).casefold(), Path(scheme))
    if not path.is_file():
        raise LabelSchemeError(
            f"The label scheme {scheme} does not exist; give {DEFAULT_SCHEME}, "
            f"{', '.join(SCHEME_PATHS)} or a CSV file with the columns id and name."
        )
    if path.suffix.lower() == ".json":
        rows = _read_json_labels(path)
    else:
        rows = [(row["id"], row["name"]) for row in read_table(path, ("id", "name"))]
    descriptions: dict[int, SegmentDescription] = {}
    for text, name in rows:
        match = re.fullmatch(r"(\d{1,3})([.,]0*)?", text)
        if not match or int(match[1]) in descriptions or not name or "\ufffd" in name:
            raise LabelSchemeError(
                f"{path} has the id {text!r} for {name!r}; save it as UTF-8, with one name for "
                "each whole number."
            )
        descriptions[int(match[1])] = SegmentDescription(name, label_value=int(match[1]))
    return list(descriptions.values())


def _read_json_labels(path: Path) -> list[tuple[str, str]]:
    """Read our report.json or nnU-Net's dataset.json, whose version 1 maps values to names."""
    try:
        contents = json.loads(path.read_bytes())
        if "abdoseg_version" in contents:
            names = {s.id: s.name for s in KNOWN_STRUCTURES if s.id < FIRST_CUSTOM_LABEL}
            stored = {entry["id"]: name for name, entry in contents["structures"].items()}
            names = {v: name for v, name in names.items() if name not in stored.values()} | stored
            return [(str(value), name) for value, name in names.items()]
        pairs = [(str(key), str(value)) for key, value in contents["labels"].items()]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise LabelSchemeError(
            f"{path} is not valid JSON with the key labels; repair it."
        ) from error
    return [(key, value) if key.isdecimal() else (value, key) for key, value in pairs]


def find_dataset_scheme(labels_path: Path) -> Path | None:
    """Return the table of the dataset or results directory that holds the file."""
    directory = labels_path.absolute().parent
    candidates = [directory / "dataset.json"]
    if directory.name.startswith("labelsT"):
        candidates.append(directory.parent / "dataset.json")
    if labels_path.name.endswith("_labels.nii.gz"):
        candidates.insert(0, directory / "structures.csv")
    if labels_path.name == "labels.nii.gz":
        # Up to 0.2.0, only the report said what a site's label values mean.
        candidates.insert(0, directory / "report.json")
    return next(filter(Path.is_file, candidates), None)


def measure_labels(labels: Volume) -> dict[int, Array]:
    """Estimate the `STATISTICS_COLUMNS` of each label value."""
    strides = np.maximum(SAMPLING_MM // labels.grid.spacing, 1).astype(int)
    sampled = labels.array[tuple(slice(None, None, stride) for stride in strides)]
    return {
        int(value): np.append(
            labels.grid.to_ras(np.mean(indices, axis=1) * strides),
            len(indices[0]) * strides.prod() * labels.grid.voxel_ml,
        )
        for value, indices in ndimage.value_indices(sampled, ignore_value=0).items()
    }


def _find_truncated_values(labels: Volume, measurements: Mapping[int, Array]) -> set[int]:
    """Return the labels that touch the image's faces and are under half a typical liver."""
    boundary_values = set(np.unique(get_boundary_voxels(labels.array)).tolist())
    max_volume_ml = _load_statistics()[LIVER.name][3] / 2
    return {
        v for v, row in measurements.items() if v in boundary_values and row[3] <= max_volume_ml
    }


@cache
def _load_statistics() -> dict[str, Array]:
    rows = read_table(STATISTICS_PATH, ("name", *STATISTICS_COLUMNS))
    return {row["name"]: np.array([float(row[key]) for key in STATISTICS_COLUMNS]) for row in rows}


@cache
def _load_organ_names(scheme: str) -> dict[int, str]:
    if scheme == DEFAULT_SCHEME:
        return {REGISTRY[name].id: name for name in _load_statistics()}
    return {d.label_value: d.name for d in load_scheme(scheme) if d.name in _load_statistics()}


def compute_misfit(
    measurements: Mapping[int, Array], names: Mapping[int, str], truncated_values: Collection[int]
) -> float:
    """Return the mean deviation of the named organs from typical anatomy, in any pose.

    The volume of an organ in `truncated_values` is a lower bound, so only its excess counts.
    """
    statistics = _load_statistics()
    values = [value for value in measurements if value in names]
    if not values:
        return 0.0
    actual = np.array([measurements[value] for value in values])
    expected = np.array([statistics[names[value]] for value in values])
    source, target = (rows[:, :3] - rows[:, :3].mean(axis=0) for rows in (actual, expected))
    rotation, _ = linalg.orthogonal_procrustes(source, target)
    distances = np.linalg.norm(source @ rotation - target, axis=1)
    log_ratios = np.log(actual[:, 3] / expected[:, 3])
    log_ratios[(log_ratios < 0) & [value in truncated_values for value in values]] = 0
    size_errors = np.maximum(log_ratios / EXCESS_SCALE, -log_ratios / DEFICIT_SCALE)
    return float(np.hypot(distances / POSITION_SCALE_MM, size_errors).mean())


def _compute_scheme_misfits(
    measurements: Mapping[int, Array], truncated_values: Collection[int] = ()
) -> tuple[dict[str, float], dict[str, int]]:
    """Return each scheme's misfit, and the number of organs that it is computed from."""
    misfits, organ_counts = {}, {}
    for scheme in (DEFAULT_SCHEME, *SCHEME_PATHS):
        names = _load_organ_names(scheme)
        organ_counts[scheme] = len(names.keys() & measurements)
        if organ_counts[scheme] or scheme == DEFAULT_SCHEME:
            misfits[scheme] = compute_misfit(measurements, names, truncated_values)
    return misfits, organ_counts


def _find_better_scheme(
    misfits: Mapping[str, float], organ_counts: Mapping[str, int]
) -> str | None:
    """Return a scheme that fits at least as many organs as ours, and clearly better."""
    best_scheme = min(misfits, key=misfits.__getitem__)
    is_better = (
        organ_counts[best_scheme] >= max(organ_counts[DEFAULT_SCHEME], FEW_ORGANS + 1)
        and misfits[DEFAULT_SCHEME] > CLEARLY_BETTER_RATIO * misfits[best_scheme]
    )
    return best_scheme if is_better else None


def validate_default_scheme(labels: Volume, path: Path) -> None:
    """Raise `LabelSchemeError` if the anatomy contradicts our label values."""
    measurements = {v: row for v, row in measure_labels(labels).items() if row[3] >= MIN_VOLUME_ML}
    truncated_values = _find_truncated_values(labels, measurements)
    complete = {value: row for value, row in measurements.items() if value not in truncated_values}
    if sum(row[3] for row in measurements.values()) < MIN_TOTAL_VOLUME_ML:
        return
    misfits, organ_counts = _compute_scheme_misfits(complete)
    best_scheme = min(misfits, key=misfits.__getitem__)
    fitting_scheme = best_scheme if misfits[best_scheme] < FITTING_MISFIT else None
    # With few organs, disease alone can explain a misfit, so another scheme must fit.
    is_contradicted = (
        sum(row[3] for row in complete.values()) >= MIN_TOTAL_VOLUME_ML
        and misfits[DEFAULT_SCHEME] >= CONTRADICTING_MISFIT
        and (fitting_scheme is not None or organ_counts[DEFAULT_SCHEME] > FEW_ORGANS)
    )
    if not is_contradicted:
        # A chest CT truncates all but a few organs. The centroids of truncated organs are biased,
        # but equally for every scheme, so they can still rank the schemes.
        fitting_scheme = _find_better_scheme(misfits, organ_counts) or _find_better_scheme(
            *_compute_scheme_misfits(measurements, truncated_values)
        )
        if fitting_scheme is None:
            return
    remedy = (
        f"they fit the scheme {fitting_scheme}, so give --label-scheme {fitting_scheme}"
        if fitting_scheme
        else "give --label-scheme TABLE.csv, with the columns id and name"
    )
    raise LabelSchemeError(
        f"The sizes and positions of the labels in {path} contradict AbdoSeg's ids; {remedy} "
        f"(or --label-scheme {DEFAULT_SCHEME} if they are AbdoSeg's)."
    )
