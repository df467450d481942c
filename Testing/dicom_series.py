"""Writing a volume as a DICOM series, with pydicom."""

import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, EnhancedCTImageStorage, ExplicitVRLittleEndian, generate_uid

from AbdoSegLib.imaging.volume import RAS_TO_LPS, transform_points

PATIENT = "Placeholder^Patient"


def write_series(volume, directory, number=1, uid=None, kept=slice(None), **tags):
    """Files have no suffix, and their names and instance numbers are out of order."""
    directory.mkdir(parents=True, exist_ok=True)
    affine, spacing = RAS_TO_LPS @ volume.affine, volume.grid.spacing
    directions = (affine[:3, :3] / spacing).round(7)
    uid, paths = uid or generate_uid(), []
    names = np.random.default_rng(0).permutation(len(volume.array))
    for index in np.arange(len(names))[kept]:
        name = names[index]
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = CTImageStorage
        dataset.set_pixel_data((volume.array[index] + 1024).astype(np.uint16), "MONOCHROME2", 16)
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.update(
            {
                "Modality": "CT",
                "PatientName": PATIENT,
                "SeriesInstanceUID": uid,
                "SeriesNumber": number,
                "InstanceNumber": int(name),
                "ImagePositionPatient": transform_points(affine, [index, 0, 0]).round(5).tolist(),
                "ImageOrientationPatient": directions[:, [2, 1]].T.ravel().tolist(),
                "PixelSpacing": spacing[1:].round(6).tolist(),
                "RescaleIntercept": -1024,
                "RescaleSlope": 1,
                **tags,
            }
        )
        paths.append(directory / f"IM{number}_{name}")
        dataset.save_as(paths[-1], enforce_file_format=True)
    return paths


def join_frames(paths, target):
    """One enhanced file, with its frames out of order and each on a scale of its own."""
    files = [pydicom.dcmread(path) for path in sorted(paths)]
    multi_frame, frames, planes = pydicom.dcmread(paths[0]), [], []
    for number, dataset in enumerate(files):
        planes.append(dataset.pixel_array + number)
        groups = {
            "PlanePositionSequence": {"ImagePositionPatient": dataset.ImagePositionPatient},
            "PixelValueTransformationSequence": {
                "RescaleSlope": 1,
                "RescaleIntercept": dataset.RescaleIntercept - number,
            },
        }
        frames.append(_create_functional_groups(groups))
    shared = {
        "PlaneOrientationSequence": {
            "ImageOrientationPatient": multi_frame.ImageOrientationPatient
        },
        "PixelMeasuresSequence": {"PixelSpacing": multi_frame.PixelSpacing, "SliceThickness": 2},
    }
    multi_frame.SharedFunctionalGroupsSequence = [_create_functional_groups(shared)]
    multi_frame.PerFrameFunctionalGroupsSequence = frames
    del (
        multi_frame.ImagePositionPatient,
        multi_frame.ImageOrientationPatient,
        multi_frame.PixelSpacing,
    )
    del multi_frame.RescaleSlope, multi_frame.RescaleIntercept
    multi_frame.SOPClassUID = multi_frame.file_meta.MediaStorageSOPClassUID = EnhancedCTImageStorage
    multi_frame.set_pixel_data(np.array(planes, np.uint16), "MONOCHROME2", 16)
    multi_frame.save_as(target, enforce_file_format=True)
    return target


def _create_functional_groups(groups):
    item = pydicom.Dataset()
    for sequence, tags in groups.items():
        (inner := pydicom.Dataset()).update(tags)
        setattr(item, sequence, [inner])
    return item


def edit_files(paths, **attributes):
    """Set attributes in each file. None deletes one, and a function gives each file its value."""
    for path in paths:
        dataset = pydicom.dcmread(path)
        for keyword, value in attributes.items():
            if value is None:
                dataset.pop(keyword, None)
            else:
                setattr(dataset, keyword, value() if callable(value) else value)
        dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
        dataset.save_as(path)
