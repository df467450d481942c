"""A real scan, stored in the ways that hospitals have it, gives the same organs in the patient."""

import shutil

import nibabel
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from AbdoSegLib.anatomy import KIDNEY_LEFT, KIDNEY_RIGHT, LIVER, SPLEEN, STOMACH
from AbdoSegLib.evaluation.overlap import compute_dice_scores
from AbdoSegLib.imaging.reading import read_scan
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.volume import REVERSE_INDEX, Grid, Volume, make_affine
from AbdoSegLib.pipeline import segment
from Testing.dicom_series import join_frames, write_series
from Testing.shapes import reorient_volume

pytestmark = pytest.mark.real_data
LARGE_ORGANS = (LIVER, SPLEEN, KIDNEY_LEFT, KIDNEY_RIGHT, STOMACH)


@pytest.fixture(scope="module")
def scan(real_data):
    scan = read_scan(real_data / "ct" / "hcc_006_portal_ct.nii.gz")
    return scan.with_array(scan.array.clip(-1024, 3000))


@pytest.fixture(scope="module")
def expected(scan):
    return segment(scan).labels


def write_series_directory(volume, directory, **options):
    write_series(volume, directory, **options)
    return directory


def resample_with_matrix(scan, matrix):
    """Resample to a grid that `matrix` rotates or shears about the scan's centre."""
    center_ras = scan.grid.corners_ras().mean(axis=0)
    grid = Grid(
        scan.array.shape, make_affine(matrix, center_ras - matrix @ center_ras) @ scan.affine
    )
    return Volume(resample(scan, grid, fill=-1000), grid.affine)


def write_prone_and_feet_first(scan, directory):
    return write_series_directory(reorient_volume(scan, (0, 1, 2), (True, True, False)), directory)


def write_decubitus_in_a_zip(scan, directory):
    series = write_series_directory(
        reorient_volume(scan, (0, 2, 1), (False, True, False)), directory / "a" / "b"
    )
    (series / "notes.txt").write_text("stray")
    return shutil.make_archive(directory / "Übung 1", "zip", directory / "a")


def write_coronal_enhanced_file(scan, directory):
    paths = write_series(reorient_volume(scan, (1, 0, 2), (False, True, False)), directory)
    return join_frames(paths, directory / "ENHANCED")


def write_skewed_nifti_with_one_frame(scan, directory):
    affine = scan.affine @ REVERSE_INDEX
    affine[0, 1] += 1e-3
    nibabel.save(nibabel.Nifti1Image(scan.array.T[..., None], affine), directory / "ct.nii")
    return (directory / "ct.nii").rename(directory / "Bäuchlein 2.NII")


def write_oblique(scan, directory):
    rotation = Rotation.from_euler("xz", [6, 20], degrees=True).as_matrix()
    return write_series_directory(resample_with_matrix(scan, rotation), directory)


def write_tilted_gantry(scan, directory):
    return write_series_directory(
        resample_with_matrix(scan, np.array([[1, 0, 0], [0, 1, 0], [0, 0.15, 1]])), directory
    )


def write_uneven_slices(scan, directory):
    half = len(scan.array) // 2
    return write_series_directory(scan, directory, kept=np.r_[:half, half : len(scan.array) : 2])


@pytest.mark.parametrize(
    ("write_scan", "min_dice"),
    [
        (write_prone_and_feet_first, 0.99),
        (write_decubitus_in_a_zip, 0.99),
        (write_coronal_enhanced_file, 0.99),
        (write_skewed_nifti_with_one_frame, 0.98),
        (write_oblique, 0.9),
        (write_tilted_gantry, 0.9),
        (write_uneven_slices, 0.9),
    ],
)
def test_the_organs_keep_their_positions(scan, expected, tmp_path, write_scan, min_dice):
    labels = segment(read_scan(write_scan(scan, tmp_path))).labels
    actual = resample(labels, expected.grid, nearest=True, fill=0)
    assert min(compute_dice_scores(actual, expected.array, LARGE_ORGANS).values()) > min_dice
