import highdicom
import numpy as np
import pydicom
import pytest

from AbdoSegLib.anatomy import LESION, PANCREAS
from AbdoSegLib.errors import LabelAlignmentError
from AbdoSegLib.export.dicom_seg import export_dicom_seg
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.quality.metadata import SegmentationMetadata
from AbdoSegLib.quality.provenance import Provenance
from AbdoSegLib.segmentation import Segmentation
from Testing.dicom_series import edit_files, write_series
from Testing.export.test_models import positions_in
from Testing.imaging.test_dicom import SCAN

PROVENANCE = Provenance("densevnet", "test", "cpu", 0)


@pytest.mark.parametrize(
    ("metadata", "algorithm_type", "algorithm_name"),
    [
        (SegmentationMetadata(), "SEMIAUTOMATIC", "Imported"),
        (SegmentationMetadata(PROVENANCE), "AUTOMATIC", "AbdoSeg"),
        (SegmentationMetadata(PROVENANCE, edited=True), "SEMIAUTOMATIC", "AbdoSeg"),
    ],
)
def test_overlapping_segments_stay_whole_and_name_their_algorithm(
    tmp_path, sample_scan, metadata, algorithm_type, algorithm_name
):
    scan = Volume(sample_scan.array[:8, :20, :24], sample_scan.affine)
    uids = {key: pydicom.uid.generate_uid() for key in ("StudyInstanceUID", "FrameOfReferenceUID")}
    write_series(scan, tmp_path / "ct", **uids)
    organ, lesion = np.zeros((2, *scan.array.shape), np.uint8)
    organ[1:6, 2:12, 3:15], lesion[4:7, 8:14, 5:9] = PANCREAS.id, LESION.id
    layers = [scan.with_array(organ), scan.with_array(lesion)]
    segmentation = Segmentation.from_layers(layers, (PANCREAS, LESION), metadata)

    dataset = pydicom.dcmread(export_dicom_seg(segmentation, tmp_path / "ct", tmp_path))
    assert dataset.SegmentsOverlap == "YES"
    for segment, layer in zip(dataset.SegmentSequence, layers, strict=True):
        assert segment.SegmentAlgorithmType == algorithm_type
        assert segment.SegmentAlgorithmName == algorithm_name
        actual = positions_in(dataset, segment.SegmentNumber)
        expected = scan.grid.to_ras(np.argwhere(layer.array))
        assert len(actual) == len(expected)
        assert actual.mean(axis=0) == pytest.approx(expected.mean(axis=0), abs=0.01)


def export_box(directory, edit=lambda paths: None, **attributes):
    """Export a box of 240 voxels for a small series, and return the SEG and the series' files."""
    scan = SCAN
    uids = {key: pydicom.uid.generate_uid() for key in ("StudyInstanceUID", "FrameOfReferenceUID")}
    paths = write_series(scan, directory / "ct", **uids)
    edit_files(paths, **attributes)
    edit(paths)
    label_map = np.zeros(scan.array.shape, np.uint8)
    label_map[2:8, 1:6, 3:11] = PANCREAS.id
    segmentation = Segmentation.from_ids(scan.with_array(label_map))
    path = export_dicom_seg(segmentation, directory / "ct", directory)
    return highdicom.seg.segread(path), paths


def remove_preambles(paths):
    for path in paths:
        dataset = pydicom.Dataset({element.tag: element for element in pydicom.dcmread(path)})
        dataset.save_as(path, implicit_vr=True, little_endian=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "changes",
    [
        {"SpacingBetweenSlices": 1.25, "SliceThickness": 7},
        {"PatientSex": "U", "PatientBirthDate": "ANON", "StudyTime": "12:30", "PatientAge": "old"},
        {"SOPClassUID": "1.2.3.4"},
        {"SeriesInstanceUID": pydicom.uid.generate_uid},
        {"edit": remove_preambles},
        {"edit": lambda p: edit_files(p[::2], ImageOrientationPatient=[-1, 0, 1e-6, 0, -1, 0])},
    ],
    ids="-".join,
)
def test_a_quirk_of_the_source_changes_no_geometry(tmp_path, changes):
    dataset, paths = export_box(tmp_path, **changes)
    volume = dataset.get_volume()
    assert volume.spacing == pytest.approx(SCAN.grid.spacing)
    assert np.count_nonzero(volume.array) == 240
    source_uids = {pydicom.dcmread(path, force=True).SOPInstanceUID for path in paths}
    referenced_uids = {
        e.value for e in dataset.iterall() if e.keyword == "ReferencedSOPInstanceUID"
    }
    assert referenced_uids == source_uids


def test_nested_latin1_text_is_converted(tmp_path):
    code = pydicom.Dataset()
    code.CodeValue, code.CodingSchemeDesignator, code.CodeMeaning = "1", "99TEST", "injecté"
    dataset, _ = export_box(
        tmp_path,
        SpecificCharacterSet="ISO_IR 100",
        ProcedureCodeSequence=[code],
        PatientName="Mü^é",
    )
    assert (dataset.ProcedureCodeSequence[0].CodeMeaning, dataset.PatientName) == (
        "injecté",
        "Mü^é",
    )


def test_mirrored_labels_are_refused(tmp_path, sample_scan, sample_labels):
    box = np.s_[30:90, 0:-1, 0:-1]
    write_series(
        Volume(sample_scan.array[box], sample_scan.affine),
        tmp_path,
        StudyInstanceUID="1.2.3",
        FrameOfReferenceUID="1.2.4",
    )
    mirrored = Volume(sample_labels.array[box][..., ::-1], sample_scan.affine)
    with pytest.raises(LabelAlignmentError):
        export_dicom_seg(Segmentation.from_ids(mirrored), tmp_path, tmp_path)
