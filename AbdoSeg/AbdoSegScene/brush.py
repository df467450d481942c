"""Mouse strokes in the slice views, with a preview of the brush's outline."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import slicer
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData
from vtkmodules.vtkRenderingCore import vtkActor2D, vtkPolyDataMapper2D

from AbdoSegLib.imaging.volume import Array, transform_points
from AbdoSegScene.observing import Observers

# Higher than that of Slicer's view interactions, as in Segment Editor.
OBSERVER_PRIORITY = 1.0
MIN_STEP_PIXELS = 3
ANGLES = np.linspace(0, 2 * np.pi, 25)
UNIT_CIRCLE = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])


class Brush:
    """`on_stroke` receives the path and the slice's normal in world RAS, and its node's ID."""

    def __init__(self, on_stroke: Callable[[Array, Array, str], None]) -> None:
        self.on_stroke = on_stroke
        self.radius_mm, self.color = 1.5, (255, 255, 255)
        self._views: dict[str, _ViewBrush] = {}

    def start(self) -> None:
        """Call it again to include views that have appeared since."""
        manager = slicer.app.layoutManager()
        for name in manager.sliceViewNames():
            if name not in self._views:
                self._views[name] = _ViewBrush(self, manager.sliceWidget(name))

    def stop(self) -> None:
        while self._views:
            self._views.popitem()[1].remove()


class _ViewBrush:
    def __init__(self, brush: Brush, widget: Any) -> None:
        self.brush, self.view, self.node = brush, widget.sliceView(), widget.mrmlSliceNode()
        self.interactor = self.view.interactor()
        self.renderer = self.view.renderWindow().GetRenderers().GetFirstRenderer()
        self.actor = vtkActor2D()
        self.actor.SetMapper(vtkPolyDataMapper2D())
        self.actor.GetProperty().SetLineWidth(2)
        self.renderer.AddViewProp(self.actor)
        self._path: list[Array] = []
        self._to_ras = np.eye(4)
        self._observers, self._tags = Observers(), {}
        handlers = {
            "LeftButtonPressEvent": self._on_press,
            "LeftButtonDoubleClickEvent": self._on_press,
            "MouseMoveEvent": self._on_move,
            "LeftButtonReleaseEvent": self._on_release,
            "LeaveEvent": self._on_leave,
        }
        for event, handler in handlers.items():
            action = partial(self._handle_event, event, handler)
            self._tags[event] = self._observers.add(
                self.interactor, event, action, OBSERVER_PRIORITY
            )
        self._draw_outline([])

    def remove(self) -> None:
        self._observers.remove_all()
        self.renderer.RemoveViewProp(self.actor)
        self.view.scheduleRender()

    def _handle_event(self, event: str, handler: Callable[[Array], bool]) -> None:
        is_handled = handler(np.array([*self.interactor.GetEventPosition(), 0.0]))
        if is_handled and (command := self.interactor.GetCommand(self._tags[event])):
            command.SetAbortFlag(1)

    def _on_press(self, pixel: Array) -> bool:
        # With Shift or Ctrl, the button keeps its usual meaning.
        if self.interactor.GetShiftKey() or self.interactor.GetControlKey():
            return False
        self._path = [pixel]
        self._to_ras = slicer.util.arrayFromVTKMatrix(self.node.GetXYToRAS())
        self._draw_outline(self._path)
        return True

    def _on_move(self, pixel: Array) -> bool:
        if self._path and np.linalg.norm(pixel - self._path[-1]) >= MIN_STEP_PIXELS:
            self._path.append(pixel)
        self._draw_outline(self._path or [pixel])
        return bool(self._path)

    def _on_release(self, pixel: Array) -> bool:
        path, self._path = self._path, []
        if not path:
            return False
        self._draw_outline([pixel])
        normal = np.cross(*self._to_ras[:3, :2].T)
        self.brush.on_stroke(
            transform_points(self._to_ras, [*path, pixel]),
            normal / np.linalg.norm(normal),
            self.node.GetID(),
        )
        return True

    def _on_leave(self, pixel: Array) -> bool:
        self._draw_outline(self._path)
        return False

    def _draw_outline(self, pixels: list[Array]) -> None:
        """Draw a circle at each end of the path, and an offset curve on each side."""
        mm_per_pixel = self.node.GetFieldOfView()[0] / max(self.node.GetDimensions()[0], 1)
        radius, path = self.brush.radius_mm / mm_per_pixel, np.reshape(pixels, (-1, 3))[:, :2]
        lines = [end + radius * UNIT_CIRCLE for end in (*path[:1], *path[-1:])]
        if len(path) > 1:
            offsets = np.gradient(path, axis=0)[:, ::-1] * [1, -1]
            offsets *= radius / np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True), 1e-6)
            lines += [path + offsets, path - offsets]
        points, cells, point_count = vtkPoints(), vtkCellArray(), 0
        points_2d = np.concatenate([np.empty((0, 2)), *lines])
        points.SetData(numpy_to_vtk(np.pad(points_2d, ((0, 0), (0, 1))), deep=True))
        for line in lines:
            cells.InsertNextCell(
                len(line), list(range(point_count, point_count := point_count + len(line)))
            )
        outline = vtkPolyData()
        outline.SetPoints(points)
        outline.SetLines(cells)
        self.actor.GetMapper().SetInputData(outline)
        self.actor.GetProperty().SetColor(*np.divide(self.brush.color, 255))
        self.view.scheduleRender()
