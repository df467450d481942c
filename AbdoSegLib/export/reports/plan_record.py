"""The contents of a plan's report, as plain text and JPEG images, for every output format."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

from PIL import Image

from AbdoSegLib import __version__
from AbdoSegLib.anatomy import Structure
from AbdoSegLib.errors import InputError
from AbdoSegLib.export.reports.case_summary import describe_phase, describe_target
from AbdoSegLib.export.reports.plan_views import ROUTE_VIEWS, PlanViews
from AbdoSegLib.export.reports.rendering import ANTERIOR_VIEW
from AbdoSegLib.imaging.volume import Array, Volume
from AbdoSegLib.navigation import formatting
from AbdoSegLib.navigation.obstacle_map import MAX_CLEARANCE_MM
from AbdoSegLib.navigation.plan import Plan
from AbdoSegLib.navigation.probe import Pose
from AbdoSegLib.navigation.procedures import Procedure
from AbdoSegLib.navigation.rendering.ct_plane import draw_ct_plane
from AbdoSegLib.navigation.rendering.fluoroscopy import draw_fluoroscopy
from AbdoSegLib.navigation.rendering.structure_key import StructureKey
from AbdoSegLib.navigation.rendering.ultrasound import draw_ultrasound
from AbdoSegLib.segmentation import Segmentation
from AbdoSegLib.surfaces.mesh import Mesh

TITLES = {"biopsy": "EUS plan", "drainage": "EUS drainage plan", "ercp": "ERCP plan"}
PROCEDURE_NAMES = {"biopsy": "EUS-guided biopsy", "drainage": "EUS-guided drainage", "ercp": "ERCP"}
IMAGE_PIXELS = 560
CONVENTIONS = (
    "All views are simulated from the CT. Distances are along the gut's middle, from the "
    "gastro-esophageal junction, which is taken to be 40 cm from the incisors. Turns are counted "
    "from facing the spine in the esophagus."
)
CONFIRMATION = "The sites are candidates to confirm with ultrasound and Doppler."
ERCP_LIMITATION = (
    "No clearance is checked for ERCP. Organs move with breathing, with the patient's position "
    "and with the scope."
)


@dataclass(frozen=True)
class Figure:
    jpeg: bytes
    aspect_ratio: float
    caption: str

    @classmethod
    def from_image(cls, image: Image.Image, caption: str) -> "Figure":
        file = io.BytesIO()
        image.save(file, "JPEG", quality=90, subsampling=0)
        return cls(file.getvalue(), image.width / image.height, caption)


@dataclass(frozen=True)
class Section:
    """A puncture site, or the papilla and duct. `facts` are by heading."""

    title: str
    facts: Mapping[str, str]
    caution: str = ""
    figures: tuple[Figure, ...] = ()


@dataclass(frozen=True)
class KeyEntry:
    color: tuple[int, int, int]
    text: str


@dataclass(frozen=True)
class PlanRecord:
    """The fields up to `footnote` make the first page. No text is escaped.

    The `figures` of `primary_sections`, and all later fields, follow that page.
    """

    title: str
    summary: Mapping[str, str]
    figures: tuple[Figure, ...]
    key: tuple[KeyEntry, ...]
    primary_sections: tuple[Section, ...]
    warnings: tuple[str, ...]
    checked: str
    not_checked: str
    footnote: str
    other_sections: tuple[Section, ...]
    route_figures: tuple[Figure, ...]
    route_legend: str
    station_figures: tuple[Figure, ...]
    structures: tuple[KeyEntry, ...]


def build_plan_record(
    scan: Volume,
    segmentation: Segmentation,
    meshes: Mapping[Structure, Mesh],
    plan: Plan,
    *,
    case_label: str = "",
    chosen_index: int = 0,
    backup_index: int | None = None,
) -> PlanRecord:
    """The indices are into `plan.ranking.paths`. The default backup is the best other site."""
    paths = plan.ranking.paths
    primary_indices, other_indices = _partition_sites(len(paths), chosen_index, backup_index)
    target_ras = paths[chosen_index].target_ras if paths else plan.request.target_ras
    targets = () if target_ras is None else segmentation.get_structures_at(target_ras)
    builder = _RecordBuilder(scan, segmentation, plan)
    views = PlanViews(plan, meshes, targets, IMAGE_PIXELS)
    route_figures = tuple(
        Figure.from_image(views.draw_route(view), caption) for caption, view in ROUTE_VIEWS.items()
    )

    figures = route_figures
    primary_sections: tuple[Section, ...] = ()
    if paths:
        chosen = paths[chosen_index]
        figures = (
            *builder.draw_site(chosen_index),
            builder.draw_close_up(views, chosen.entry_ras, chosen.target_ras),
        )
        primary_sections = tuple(
            builder.create_site_section(index, role, has_figures=index != chosen_index)
            for role, index in zip(("Chosen site", "Backup site"), primary_indices, strict=False)
        )
    elif plan.ercp and plan.papilla:
        papilla_ras = plan.papilla.position_ras
        figures = (
            *builder.draw_ercp(papilla_ras),
            builder.draw_close_up(views, papilla_ras, papilla_ras),
        )
        primary_sections = (Section("Papilla and bile duct", formatting.describe_ercp(plan)),)
    other_sections = tuple(builder.create_site_section(index, "Site") for index in other_indices)

    title = TITLES[plan.request.procedure]
    return PlanRecord(
        title=f"{title}: {case_label}" if case_label.strip() else title,
        summary=builder.create_summary(target_ras),
        figures=figures,
        key=builder.create_key(),
        primary_sections=primary_sections,
        warnings=(*plan.warnings, *segmentation.metadata.warnings),
        checked=" ".join([*plan.checked, CONFIRMATION]) if paths else "",
        not_checked=ERCP_LIMITATION if plan.ercp else " ".join(plan.unknown),
        footnote=f"{CONVENTIONS} {plan.scope.summary}. {_describe_source(segmentation)}",
        other_sections=other_sections,
        route_figures=route_figures if primary_sections else (),
        route_legend=_describe_route(plan),
        station_figures=() if plan.ercp else builder.draw_stations(),
        structures=tuple(
            KeyEntry(
                entry.structure.color,
                f"{entry.structure.display_name}: "
                + ", ".join(filter(None, [entry.volume_text, *entry.remarks])),
            )
            for entry in segmentation.statistics
        ),
    )


def _partition_sites(
    site_count: int, chosen_index: int, backup_index: int | None
) -> tuple[list[int], list[int]]:
    """Return the indices of the chosen site and the backup, and those of the other sites."""
    if (site_count, chosen_index, backup_index) == (0, 0, None):
        return [], []
    others = [index for index in range(site_count) if index != chosen_index]
    if chosen_index not in range(site_count) or backup_index not in (None, *others):
        raise InputError(
            f"chosen_index ({chosen_index}) and backup_index ({backup_index}) must be different "
            f"indices of the plan's {site_count} sites."
        )
    backups = others[:1] if backup_index is None else [backup_index]
    return [chosen_index, *backups], [index for index in others if index not in backups]


class _RecordBuilder:
    """All figures share one `StructureKey`, so `create_key` is called after they are drawn."""

    def __init__(self, scan: Volume, segmentation: Segmentation, plan: Plan) -> None:
        self.scan, self.segmentation, self.plan = scan, segmentation, plan
        self.key = StructureKey()

    def create_summary(self, target_ras: Array | None) -> dict[str, str]:
        plan = self.plan
        procedure, target = PROCEDURE_NAMES[plan.request.procedure], "None"
        if plan.ercp:
            target = "The papilla and the bile duct"
        elif target_ras is not None:
            target = describe_target(self.segmentation, target_ras)
        elif plan.request.procedure == Procedure.BIOPSY:
            procedure = "EUS route and stations"
        phase = describe_phase(self.scan, self.segmentation)
        if plan.registration_error_mm is not None:
            phase += "; checked in a second phase too"
        return {
            "Procedure": procedure,
            "Scope": plan.scope.name,
            "Target": target,
            "CT phase": phase,
            "Plan date": date.today().isoformat(),
        }

    def create_key(self) -> tuple[KeyEntry, ...]:
        structures = {structure.id: structure for structure in self.segmentation.structures}
        return tuple(
            KeyEntry(structure.color, f"{letter} = {structure.display_name}")
            for label_value, letter in self.key.letters.items()
            if (structure := structures.get(label_value))
        )

    def create_site_section(self, index: int, role: str, *, has_figures: bool = True) -> Section:
        plan, path = self.plan, self.plan.ranking.paths[index]
        vessel = f"none known within {MAX_CLEARANCE_MM} mm"
        if path.nearest_vessel:
            vessel = f"{plan.get_display_name(path.nearest_vessel)}, {path.vessel_clearance_mm} mm"
        facts = {}
        for heading, text in formatting.describe_site(plan, path).items():
            facts[heading] = text
            if heading == "Clearance":
                facts["Nearest vessel"] = vessel
        return Section(
            f"{role} {formatting.format_site_name(index + 1, path)}",
            facts,
            f"Caution: {'; '.join(path.cautions)}." if path.cautions else "",
            self.draw_site(index) if has_figures else (),
        )

    def draw_site(self, index: int) -> tuple[Figure, Figure]:
        inputs, scope = (self.scan, self.segmentation), self.plan.scope
        path = self.plan.ranking.paths[index]
        pose = Pose.from_needle(self.plan.route, path.route_index, path.entry_ras, path.target_ras)
        sector = draw_ultrasound(
            *inputs, pose, scope, IMAGE_PIXELS, path, path.target_ras, key=self.key
        )
        axes_ras = pose.compute_image_axes(scope)
        plane = draw_ct_plane(
            *inputs, axes_ras, path.entry_ras, path.target_ras, IMAGE_PIXELS, self.key
        )
        return (
            Figure.from_image(sector, f"EUS view at site {index + 1}, simulated from CT"),
            Figure.from_image(plane, f"CT in the plane of needle {index + 1}"),
        )

    def draw_ercp(self, papilla_ras: Array) -> tuple[Figure, Figure]:
        axes_ras = ANTERIOR_VIEW[:2] @ self.plan.route.patient_rotation.T
        plane = draw_ct_plane(
            self.scan, self.segmentation, axes_ras, papilla_ras, papilla_ras, IMAGE_PIXELS, self.key
        )
        projection = draw_fluoroscopy(self.scan, self.plan, IMAGE_PIXELS)
        return (
            Figure.from_image(projection, "The C-arm's view, simulated from CT"),
            Figure.from_image(plane, "Coronal CT through the papilla (ring)"),
        )

    def draw_close_up(self, views: PlanViews, entry_ras: Array, target_ras: Array) -> Figure:
        name, image = views.draw_close_up(entry_ras, target_ras, self.key)
        content = "centred on the papilla" if self.plan.ercp else "with numbered needles"
        return Figure.from_image(image, f"3D {name}, {content}. The tube is the route")

    def draw_stations(self) -> tuple[Figure, ...]:
        plan, figures = self.plan, []
        for station in plan.stations:
            pose = Pose.from_route(
                plan.route, station.index, station.turn_deg, self.segmentation.labels
            )
            image = draw_ultrasound(
                self.scan,
                self.segmentation,
                pose,
                plan.scope,
                IMAGE_PIXELS,
                target_ras=plan.request.target_ras,
            )
            position = formatting.format_route_position(plan.route, station.index)
            caption = f"{station.name}: {position}. {formatting.format_station_view(plan, station)}"
            figures.append(Figure.from_image(image, caption))
        return tuple(figures)


def _describe_route(plan: Plan) -> str:
    legend = f"The route, in blue, is {plan.route.length_mm / 10:.0f} cm long."
    legend += " Bridged gaps are red." if plan.open_bridges else ""
    if plan.ranking.paths:
        legend += (
            " Needles are green. From behind, the wall is tinted where the target is within"
            " reach: green for a short needle, to blue for the longest."
        )
    return legend


def _describe_source(segmentation: Segmentation) -> str:
    source, metadata = "The labels were imported.", segmentation.metadata
    if provenance := metadata.provenance:
        edited = ", and edited since" if metadata.edited else ""
        source = (
            f"Labelled by the method {provenance.method} with the model {provenance.model}{edited}."
        )
    return f"{source} AbdoSeg {__version__}"
