"""The report's record, and the PDF as PDFium reads it back."""

import sys
from dataclasses import replace
from datetime import date
from html import unescape

import numpy as np
import pypdfium2
import pytest
from scipy.spatial.transform import Rotation

from AbdoSegLib import NOTICE, anatomy
from AbdoSegLib.errors import InputError, MissingPackageError
from AbdoSegLib.export.plans import write_plan
from AbdoSegLib.export.reports.case_summary import describe_phase, describe_target
from AbdoSegLib.export.reports.plan_html import render_html
from AbdoSegLib.export.reports.plan_pdf import render_pdf
from AbdoSegLib.export.reports.plan_record import KeyEntry, build_plan_record
from AbdoSegLib.export.reports.plan_views import PlanViews
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.navigation import formatting
from AbdoSegLib.navigation.plan import Request, make_plan
from AbdoSegLib.navigation.rendering.ct_plane import FIELD_MM, draw_ct_plane, format_direction
from AbdoSegLib.navigation.rendering.structure_key import StructureKey
from AbdoSegLib.segmentation import Segmentation
from AbdoSegLib.surfaces.tubes import create_tube
from Testing.navigation.conftest import GRID, TARGET
from Testing.navigation.test_needles import add_structure, create_ball
from Testing.navigation.test_procedures import CAVITY_CENTER, DUCT
from Testing.shapes import compute_voxel_positions


def read_pages(pdf):
    document = pypdfium2.PdfDocument(pdf)
    return [" ".join(page.get_textpage().get_text_range().split()) for page in document]


@pytest.fixture(scope="module")
def inputs(whole_gut):
    labels = np.where(create_ball(TARGET, 10), np.uint8(anatomy.LESION.id), whole_gut)
    intensities_hu = np.select([labels == 10, labels > 0], [200, 30], -90).astype(np.int16)
    scan = Volume(intensities_hu, GRID.affine)
    segmentation = Segmentation.from_ids(Volume(labels, GRID.affine))
    plan = make_plan(scan, segmentation, Request(TARGET))
    return scan, segmentation, segmentation.build_meshes(), plan


@pytest.fixture(scope="module")
def record(inputs):
    return build_plan_record(*inputs)


def test_the_first_page_has_both_sites_and_fits_a4_and_letter(inputs, record):
    plan, pdf = inputs[-1], render_pdf(record)
    first_page, *other_pages = read_pages(pdf)
    expected = ["EUS-guided biopsy", plan.scope.name, "aorta 200 HU", "Lesion, 2", NOTICE]
    expected += [str(date.today().year), "Nearest vessel", "= Lesion", *plan.unknown, *plan.checked]
    for rank, role in enumerate(("Chosen site", "Backup site"), start=1):
        path = plan.ranking.paths[rank - 1]
        expected += [f"{role} {formatting.format_site_name(rank, path)}", *path.cautions]
        expected += formatting.describe_site(plan, path).values()
    html = unescape(render_html(record))
    for text in expected:
        assert text in first_page
        assert text in html
    assert all(station.name in " ".join(other_pages) for station in plan.stations)
    page = pypdfium2.PdfDocument(pdf)[0]
    assert np.multiply(page.get_size(), 25.4 / 72) == pytest.approx([210, 279.4], abs=0.1)
    assert sum(isinstance(item, pypdfium2.PdfImage) for item in page.get_objects()) == 3


def test_no_warning_overflows_to_the_second_page(record):
    warnings = tuple(f"Caution number {index} of many." for index in range(25))
    first_page = read_pages(render_pdf(replace(record, warnings=warnings)))[0]
    assert all(text in first_page for text in (*warnings, record.not_checked))


@pytest.mark.parametrize(
    "name",
    [
        '<b>x</b> &amp; <img src="a"/> (%s $a \\',
        "Łukasz Şahin, Nguyễn, Όγκος, Опухоль",
        "膵腫瘍です 胰头肿块 췌장",
        "अग्न्याशय ตับอ่อน",
        "ورم",
    ],
)
def test_typed_names_stay_text(record, name):
    changed = replace(record, title=f"EUS plan: {name}", key=(KeyEntry((0, 0, 0), name),))
    first_page = read_pages(render_pdf(changed))[0]
    # PDFium returns right-to-left text in either order.
    assert first_page.count(name) + first_page.count(name[::-1]) == 3


def test_the_indices_select_the_chosen_site_and_the_backup(inputs):
    record = build_plan_record(*inputs, chosen_index=1, backup_index=0)
    assert [s.title[:14] for s in record.primary_sections] == ["Chosen site 2.", "Backup site 1."]
    assert "site 2" in record.figures[0].caption
    assert len(record.other_sections) == len(inputs[-1].ranking.paths) - 2
    for chosen_index, backup_index in ((-1, None), (5, None), (0, 0), (0, 5)):
        with pytest.raises(InputError, match="chosen_index"):
            build_plan_record(*inputs, chosen_index=chosen_index, backup_index=backup_index)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"procedure": "drainage"}, ["Collection, 4", "Wall to wall", "Chosen site 1."]),
        ({"procedure": "ercp", "papilla_ras": DUCT[2]}, ["Papilla marked", "Not checked"]),
        ({"target_ras": np.array([10.0, -60, 0])}, ["The target lies in a vessel"]),
    ],
)
def test_each_procedure_gets_a_first_page(scan, gut, tmp_path, fields, expected):
    add_structure(scan, gut, create_ball(CAVITY_CENTER, 21), anatomy.COLLECTION.id, 10)
    segmentation = Segmentation(gut, anatomy.KNOWN_STRUCTURES)
    write_plan(scan, segmentation, make_plan(scan, segmentation, Request(**fields)), tmp_path)
    first_page = read_pages((tmp_path / "plan.pdf").read_bytes())[0]
    assert all(text in first_page for text in expected)


def test_a_missing_pdf_library_is_named_and_nothing_is_written(inputs, tmp_path, monkeypatch):
    scan, segmentation, _, plan = inputs
    monkeypatch.setitem(sys.modules, "reportlab", None)
    with pytest.raises(MissingPackageError, match=r"reportlab .* press Install"):
        write_plan(scan, segmentation, plan, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("angles_deg", [(0, 0, 0), (30, 50, 10)])
def test_the_size_is_that_of_the_targeted_component(gut, angles_deg):
    rotation = Rotation.from_euler("xyz", angles_deg, degrees=True).as_matrix()
    offsets = (compute_voxel_positions(GRID) - TARGET) @ rotation / [20, 14, 9]
    gut.array[(np.linalg.norm(offsets, axis=-1) <= 1) | create_ball(CAVITY_CENTER, 8)] = 19
    name, size, volume = describe_target(Segmentation.from_ids(gut), TARGET).split(", ")
    assert name == "Lesion"
    assert list(map(int, size.split()[::2])) == pytest.approx([40, 28, 18], abs=2)
    assert float(volume.split()[0]) == pytest.approx(10.6, abs=0.4)


@pytest.mark.parametrize(
    ("aorta_hu", "vein_hu", "expected"),
    [(40, 40, "Unenhanced"), (275, 110, "Arterial"), (150, 160, "Portal")],
)
def test_the_phase_is_estimated_from_the_vessels(scan, gut, aorta_hu, vein_hu, expected):
    scan.array[gut.array == anatomy.AORTA.id] = aorta_hu
    add_structure(scan, gut, create_ball(TARGET, 8), anatomy.PORTAL_VEIN.id, vein_hu)
    assert describe_phase(scan, Segmentation.from_ids(gut)).startswith(expected)


def test_the_ct_plane_is_not_mirrored(scan, gut):
    add_structure(scan, gut, create_ball(TARGET + np.array([30, 0, 40]), 6), 0, 400)
    axes_ras, size = np.array([[-1.0, 0, 0], [0, 0, -1]]), int(2 * FIELD_MM)
    image = draw_ct_plane(
        scan, Segmentation.from_ids(gut), axes_ras, TARGET, TARGET, size, StructureKey()
    )
    assert image.getpixel((size // 2 - 60, size // 2 - 80)) == (255, 255, 255)
    assert [format_direction(axis) for axis in axes_ras] == ["Left", "Feet"]
    assert format_direction(np.array([0.6, 0.8, 0])) == "Front-right"


def test_the_drawn_needles_coincide_with_the_3d_scene(inputs):
    plan = inputs[-1]
    path = plan.ranking.paths[0]
    plan = replace(plan, ranking=replace(plan.ranking, paths=(path,)))
    marker = create_tube(path.entry_ras + np.outer([-4, 4], [0, 0.1, 1]), 4)
    views = PlanViews(plan, {}, (), 560)
    views.plan_actors = [replace(views.plan_actors[0], mesh=marker, color=(255, 0, 0))]
    pixels = np.asarray(views.draw_close_up(path.entry_ras, TARGET, StructureKey())[1], int)
    marker_pixels = np.argwhere(pixels[..., 0] - pixels[..., 1] > 50)
    row, column = (marker_pixels.min(axis=0) + marker_pixels.max(axis=0)) // 2
    # The needle's black line ends at the marker's centre.
    assert pixels[row - 4 : row + 5, column - 4 : column + 5].sum(axis=-1).min() == 0
