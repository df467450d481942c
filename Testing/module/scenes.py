"""Helpers that read the scene as another module would."""

import numpy as np
import slicer
import slicer.util


def get_nodes_by_class(app, class_name):
    """Exclude hidden nodes, such as the slice views' models."""
    nodes = app.scene.GetNodesByClass(f"vtkMRML{class_name}Node")
    return [node for node in nodes if not node.GetHideFromEditors()]


def get_models(app):
    """Return the model nodes by their names, without the name of the result."""
    return {node.GetAttribute("AbdoSeg.Name"): node for node in get_nodes_by_class(app, "Model")}


def add_transform(app, matrix):
    node = app.scene.AddNewNodeByClass("vtkMRMLTransformNode")
    node.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(matrix))
    return node


def get_segment_mask(node, segment_id, volume_node):
    return slicer.util.arrayFromSegmentBinaryLabelmap(node, segment_id, volume_node) > 0


def get_model_points(app, name):
    """Return world coordinates."""
    model = get_models(app)[name]
    points = np.array(slicer.util.arrayFromModelPoints(model), float)
    if transform := model.GetParentTransformNode():
        matrix = slicer.util.arrayFromTransformMatrix(transform, toWorld=True)
        return points @ matrix[:3, :3].T + matrix[:3, 3]
    return points


def reopen_scene(app, directory):
    """Save the scene, and open it in a fresh module."""
    assert app.scene.WriteToMRB(str(directory / "scene.mrb"))
    app.close_module()
    app.scene.Clear()
    app.open_module()
    assert app.scene.ReadFromMRB(str(directory / "scene.mrb"))
    app.wait_until_idle()
    return app.controller.session
