"""What a target lies in, and therefore what a needle to it may cross."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from AbdoSegLib.anatomy import REGISTRY, Category, Role, Structure
from AbdoSegLib.imaging.volume import Array, pad_box
from AbdoSegLib.navigation.morphology import dilate_mask, erode_mask, find_boundary_voxels
from AbdoSegLib.navigation.neighborhood import VOXEL_MM, Neighborhood
from AbdoSegLib.navigation.tissue_thresholds import SOFT_TISSUE_HU, TissueThresholds
from AbdoSegLib.segmentation import Segmentation

REFUSED_CATEGORIES = (Category.GUT, Category.LUNG, Category.BONE)
# An organ holds a lesion if it covers this fraction of the lesion's surface.
MIN_HOST_CONTACT_FRACTIONS = {Role.CROSSABLE: 0.15, Role.OBSTACLE: 0.4}
BORDER_TOLERANCE_MM = 3.0
MASS_TOLERANCE_HU = 35.0
MASS_SEARCH_RADIUS_MM = 40.0
# A mass whose length exceeds its width by this factor is tubular.
MAX_MASS_ELONGATION = 3.0
# Tissue at this fraction of the intensity of blood enhances like blood.
BLOOD_INTENSITY_FRACTION = 0.8
PUNCTURE_MARGIN_MM = 3.0


class TargetRefusedError(Exception):
    """No needle may be aimed at the target. The message names the cause."""


@dataclass(frozen=True, eq=False)
class TargetRegion:
    """`crossable_structures` are the target's lesion and the solid organs that hold the target.

    `mass_mask` is the unlabelled mass around the target. `puncture_radii_mm` has each obstacle
    that holds the target, such as a duct, with the distance from the target within which a needle
    may be inside it.
    """

    target_ras: Array
    crossable_structures: tuple[Structure, ...]
    mass_mask: Array
    puncture_radii_mm: dict[Structure, float]


def check_target(segmentation: Segmentation, target_ras: Array) -> None:
    """Raise `TargetRefusedError` if `target_ras` is in a vessel, the gut, lung or bone."""
    structures = segmentation.get_structures_at(target_ras)
    is_in_lesion = any(_is_lesion(structure) for structure in structures)
    for structure in sorted(structures, key=lambda structure: not structure.is_vessel):
        if structure.is_vessel:
            raise TargetRefusedError(
                f"The target lies in a vessel ({structure.display_name}); place it outside."
            )
        if structure.role is Role.LUMEN and not is_in_lesion:
            raise TargetRefusedError(
                f"The target lies in the {structure.name} itself; place it outside the gut."
            )
        if structure.category in REFUSED_CATEGORIES and structure.role is Role.OBSTACLE:
            raise TargetRefusedError(
                f"The target lies in an obstacle ({structure.display_name}); move it out of that."
            )


def find_target_region(
    neighborhood: Neighborhood,
    segmentation: Segmentation,
    thresholds: TissueThresholds,
    target_ras: Array,
) -> TargetRegion:
    structures = [s for s in segmentation.get_structures_at(target_ras) if s.role is not Role.LUMEN]
    lesions = [structure for structure in structures if _is_lesion(structure)]
    hosts = [structure for structure in structures if _can_host(structure)]
    puncture_radii_mm = {
        structure: _compute_puncture_radius(neighborhood, structure, target_ras)
        for structure in structures
        if structure not in (*lesions, *hosts)
    }
    mass_mask = neighborhood.create_empty_mask()
    if not hosts and not puncture_radii_mm:
        nearby = _find_nearby_structures(neighborhood, target_ras)
        lesions = lesions or [structure for structure in nearby if _is_lesion(structure)]
        hosts = [s for s in nearby if _can_host(s) and s.role is Role.CROSSABLE]
        lesion_mask = neighborhood.merge_masks(lesions)
        try:
            mass_mask = _find_mass(neighborhood, thresholds, target_ras, lesion_mask)
        except TargetRefusedError:
            # At a label's border, the check for vessels in that label covers the target.
            if not lesions and not hosts:
                raise
        hosts += [s for s in _find_hosts(neighborhood, mass_mask | lesion_mask) if s not in hosts]
    return TargetRegion(target_ras, (*lesions, *hosts), mass_mask, puncture_radii_mm)


def _is_lesion(structure: Structure) -> bool:
    return structure.category is Category.LESION and structure.role is Role.CROSSABLE


def _can_host(structure: Structure) -> bool:
    """A segment whose name and code disagree has another role than its registry row."""
    default_role = REGISTRY.get(structure.type_name, structure).role
    return structure.category is Category.SOLID_ORGAN and structure.role is default_role


def _find_nearby_structures(neighborhood: Neighborhood, target_ras: Array) -> list[Structure]:
    """A label's border is uncertain, so a target may lie just outside its structure's label."""
    voxels = np.flatnonzero(neighborhood.create_ball_mask(target_ras, BORDER_TOLERANCE_MM))
    return [structure for structure, mask in neighborhood.masks.items() if mask.take(voxels).any()]


def _find_hosts(neighborhood: Neighborhood, mask: Array) -> list[Structure]:
    """A label map without overlap has no organ label under a lesion, only around it."""
    shell = np.flatnonzero(dilate_mask(mask, 2) & ~mask)
    return [
        structure
        for structure, organ_mask in neighborhood.masks.items()
        if _can_host(structure)
        and organ_mask.take(shell).sum() > MIN_HOST_CONTACT_FRACTIONS[structure.role] * len(shell)
    ]


def _compute_puncture_radius(
    neighborhood: Neighborhood, structure: Structure, target_ras: Array
) -> float:
    """Allow an oblique crossing of the wall nearest to the target, and no run along the lumen."""
    mask = neighborhood.merge_masks([structure])
    wall_ras = neighborhood.grid.to_ras(find_boundary_voxels(mask))
    if not len(wall_ras):
        return PUNCTURE_MARGIN_MM
    depth_mm = float(np.linalg.norm(wall_ras - target_ras, axis=1).min()) + VOXEL_MM
    if structure.is_tubular:
        return 1.5 * depth_mm + PUNCTURE_MARGIN_MM
    return 2 * depth_mm + 2 * PUNCTURE_MARGIN_MM


def _find_mass(
    neighborhood: Neighborhood, thresholds: TissueThresholds, target_ras: Array, lesion_mask: Array
) -> Array:
    """Return the compact unlabelled tissue around `target_ras` that has the target's intensity."""
    mass_mask, voxel = neighborhood.create_empty_mask(), neighborhood.find_voxel(target_ras)
    target_hu = float(neighborhood.intensities_hu[voxel])
    blood_like_hu = BLOOD_INTENSITY_FRACTION * thresholds.blood_hu
    if thresholds.is_enhanced is False:
        blood_like_hu = thresholds.bone_hu
    if target_hu >= blood_like_hu:
        raise TargetRefusedError(
            f"The target lies in unlabelled tissue that is as bright as blood ({target_hu:.0f} HU)."
            " If that is a lesion and not a vessel, label it as a lesion."
        )
    if target_hu <= SOFT_TISSUE_HU:
        return mass_mask

    target_box = tuple(slice(index, index + 1) for index in voxel)
    box = pad_box(target_box, MASS_SEARCH_RADIUS_MM / VOXEL_MM, mass_mask.shape)
    center = np.subtract(voxel, [span.start for span in box])
    intensities_hu = neighborhood.intensities_hu[box]
    tissue = (intensities_hu > SOFT_TISSUE_HU) & neighborhood.unlabelled_mask[box]
    tissue &= intensities_hu < min(target_hu + MASS_TOLERANCE_HU, blood_like_hu)
    tissue |= lesion_mask[box]
    tissue[tuple(center)] = True

    # Open with half the radius of the largest inscribed ball at the target, which detaches
    # thinner structures that touch the mass.
    offsets = np.abs(np.indices(tissue.shape, np.int16) - center.reshape(3, 1, 1, 1)).max(axis=0)
    radius = 0
    while radius < 16 and erode_mask(tissue, radius + 1)[offsets <= radius + 2].any():
        radius += 1
    opening_radius = (radius + 1) // 2
    components, _ = ndimage.label(erode_mask(tissue, opening_radius))
    nearest = np.where(components > 0, offsets, offsets.max() + 1).argmin()
    core = components == components.flat[nearest]
    mass = dilate_mask(core, opening_radius + 1) & tissue

    # The two largest standard deviations are proportional to length and width.
    _, width, length = np.sqrt(np.linalg.eigvalsh(np.cov(np.argwhere(mass).T, ddof=0)) + 1 / 12)
    if length > MAX_MASS_ELONGATION * width:
        raise TargetRefusedError(
            "The target lies in unlabelled tubular tissue, which may be a vessel or bowel. If it "
            "is a lesion, label it as a lesion."
        )
    mass_mask[box] = mass
    mass_mask &= neighborhood.create_ball_mask(target_ras, (2 * radius + 3) * VOXEL_MM)
    mass_mask &= neighborhood.unlabelled_mask
    return mass_mask
