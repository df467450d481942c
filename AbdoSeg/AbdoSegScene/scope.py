"""The scope at one index of a plan's route: its tip and fan in 3D, and its two images."""

from PIL import Image

from AbdoSegLib.navigation.needles import NeedlePath
from AbdoSegLib.navigation.probe import Pose
from AbdoSegLib.navigation.rendering import plan_meshes
from AbdoSegLib.navigation.rendering.ultrasound import draw_ultrasound
from AbdoSegLib.segmentation import Segmentation
from AbdoSegScene.models import show_mesh
from AbdoSegScene.plan_controller import TUBE, PlanController

SCOPE = "Scope."


def show_scope(
    plan_controller: PlanController,
    index: int,
    turn_deg: float,
    path: NeedlePath | None,
    widths: tuple[int, int],
) -> tuple[Image.Image, Image.Image | None]:
    """Return the EUS or C-arm view, and the inside view. A `path` puts the probe at its entry."""
    segmentation_controller, plan = plan_controller.segmentation_controller, plan_controller.plan
    assert plan is not None
    route, scope = plan.route, plan.scope
    if path:
        pose = Pose.from_needle(route, path.route_index, path.entry_ras, path.target_ras)
    else:
        pose = Pose.from_route(route, index, turn_deg, segmentation_controller.labels)
    for model, opacity in zip(
        plan_meshes.create_scope_models(route, index, pose, scope),
        (1, 0 if plan.ercp else 0.3),
        strict=True,
    ):
        node = show_mesh(
            plan_controller.referenced_nodes,
            SCOPE + model.name,
            model.name.capitalize(),
            model.mesh,
            model.color,
        )
        node.GetDisplayNode().SetOpacity(opacity)
        node.SetDisplayVisibility(True)
    for rank, ranked_path in enumerate(plan.ranking.paths, start=1):
        if needle := plan_controller.referenced_nodes.get(f"{TUBE}needle_{rank}"):
            needle.GetDisplayNode().SetOpacity(1 if path in (None, ranked_path) else 0.25)

    segmentation = Segmentation(
        segmentation_controller.labels, tuple(segmentation_controller.segments.values())
    )
    image = plan_controller.fluoroscopy or draw_ultrasound(
        segmentation_controller.scan,
        segmentation,
        pose,
        scope,
        widths[0],
        path,
        path.target_ras if path else plan.request.target_ras,
    )
    renderer, entry = plan_controller.renderer, path.entry_ras if path else None
    return image, renderer.draw(route, index, turn_deg, widths[1], entry) if renderer else None


def hide_scope(plan_controller: PlanController) -> None:
    for role in plan_controller.referenced_nodes.get_roles(SCOPE):
        plan_controller.referenced_nodes.get(role).SetDisplayVisibility(False)
