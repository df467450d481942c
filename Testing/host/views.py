"""Slicer's real slice and 3D views, rendered offscreen into widgets that forward the mouse."""

import time
from types import SimpleNamespace

import numpy as np
import slicer
import vtk
from PySide6 import QtCore, QtGui, QtWidgets
from PySide6.QtTest import QTest
from vtkmodules.util.numpy_support import vtk_to_numpy

SIZE = (460, 400)


class View(QtWidgets.QWidget):
    def __init__(self, application_logic, node, factory, managers, style):
        super().__init__()
        self.setFixedSize(*SIZE)
        self.setMouseTracking(True)
        self.node, self.paint_cpu_time = node, 0.0
        self.renderer = vtk.vtkRenderer()
        self.render_window = vtk.vtkRenderWindow()
        self.render_window.SetOffScreenRendering(True)
        self.render_window.SetMultiSamples(0)
        self.render_window.SetSize(*SIZE)
        self.render_window.AddRenderer(self.renderer)
        self.interactor = vtk.vtkGenericRenderWindowInteractor()
        self.interactor.SetRenderWindow(self.render_window)
        self.interactor.SetInteractorStyle(vtk.vtkInteractorStyleUser())
        self.interactor.Initialize()
        self.interactor.EnableRenderOff()

        factory.SetMRMLApplicationLogic(application_logic)
        for name in managers:
            if not factory.IsDisplayableManagerRegistered(name):
                factory.RegisterDisplayableManager(name)
        self.managers = slicer.vtkMRMLDisplayableManagerGroup()
        self.managers.Initialize(factory, self.renderer)
        self.managers.SetMRMLDisplayableNode(node)
        self.interaction = style
        style.SetDisplayableManagers(self.managers)
        style.SetInteractor(self.interactor)

    def render_pixels(self):
        self.render_window.Render()
        data = vtk.vtkUnsignedCharArray()
        self.render_window.GetPixelData(0, 0, SIZE[0] - 1, SIZE[1] - 1, 1, data, 0)
        return np.ascontiguousarray(vtk_to_numpy(data).reshape(SIZE[1], SIZE[0], 3)[::-1])

    def paintEvent(self, event):
        start = time.thread_time()
        pixels = self.render_pixels()
        self.paint_cpu_time += time.thread_time() - start
        image = QtGui.QImage(pixels.data, *SIZE, 3 * SIZE[0], QtGui.QImage.Format_RGB888)
        with QtGui.QPainter(self) as painter:
            painter.drawImage(0, 0, image)

    def drag(self, *points_ras, release=True):
        first, *rest = map(self.ras_to_pixel, points_ras)
        QTest.mouseMove(self, first)
        QTest.mousePress(self, QtCore.Qt.LeftButton, pos=first)
        for pixel in rest:
            QTest.mouseMove(self, pixel)
        if release:
            self.release(points_ras[-1])

    def release(self, point_ras):
        QTest.mouseRelease(self, QtCore.Qt.LeftButton, pos=self.ras_to_pixel(point_ras))

    def _forward_event(self, event, name):
        position = event.position().toPoint()
        self.interactor.SetEventInformation(position.x(), SIZE[1] - 1 - position.y())
        self.interactor.InvokeEvent(name)

    def mouseMoveEvent(self, event):
        self._forward_event(event, "MouseMoveEvent")

    def mousePressEvent(self, event):
        self._forward_event(event, "LeftButtonPressEvent")

    def mouseReleaseEvent(self, event):
        self._forward_event(event, "LeftButtonReleaseEvent")


class SliceView(View):
    def __init__(self, scene, application_logic, name, orientation):
        self.logic = slicer.vtkMRMLSliceLogic()
        self.logic.SetMRMLApplicationLogic(application_logic)
        self.logic.SetMRMLScene(scene)
        node = self.logic.AddSliceNode(name)
        node.SetDefaultOrientation(orientation)
        node.SetOrientation(orientation)
        application_logic.GetSliceLogics().AddItem(self.logic)
        style = slicer.vtkMRMLSliceViewInteractorStyle()
        style.SetSliceLogic(self.logic)
        managers = [
            "vtkMRMLModelSliceDisplayableManager",
            "vtkMRMLSegmentationsDisplayableManager2D",
            "vtkMRMLMarkupsDisplayableManager",
        ]
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        super().__init__(application_logic, node, factory, managers, style)
        self.logic.ResizeSliceNode(*SIZE)
        self.renderer.GetActiveCamera().ParallelProjectionOn()

        mapper = vtk.vtkImageMapper()
        mapper.SetColorWindow(255)
        mapper.SetColorLevel(127.5)
        self.image = vtk.vtkActor2D()
        self.image.SetMapper(mapper)
        self.image.GetProperty().SetDisplayLocationToBackground()
        self.renderer.AddViewProp(self.image)

    def as_slice_widget(self):
        """Return the part of qMRMLSliceWidget's interface that the module uses."""
        view = SimpleNamespace(
            interactor=lambda: self.interactor,
            renderWindow=lambda: self.render_window,
            scheduleRender=lambda: None,
        )
        return SimpleNamespace(sliceView=lambda: view, mrmlSliceNode=lambda: self.node)

    def ras_to_pixel(self, point_ras):
        to_xy = np.linalg.inv(slicer.util.arrayFromVTKMatrix(self.node.GetXYToRAS()))
        x, y, *_ = to_xy @ [*point_ras, 1]
        return QtCore.QPoint(round(x), SIZE[1] - 1 - round(y))

    def render_pixels(self):
        connection = self.logic.GetImageDataConnection()
        self.image.GetMapper().SetInputConnection(connection)
        self.image.SetVisibility(connection is not None)
        return super().render_pixels()


class ThreeDView(View):
    def __init__(self, scene, application_logic):
        self.logic = slicer.vtkMRMLViewLogic()
        self.logic.SetMRMLApplicationLogic(application_logic)
        self.logic.SetMRMLScene(scene)
        node = self.logic.AddViewNode("1")
        managers = [
            "vtkMRMLCameraDisplayableManager",
            "vtkMRMLViewDisplayableManager",
            "vtkMRMLModelDisplayableManager",
            "vtkMRMLSegmentationsDisplayableManager3D",
            "vtkMRMLMarkupsDisplayableManager",
            "vtkMRMLOrientationMarkerDisplayableManager",
        ]
        factory = slicer.vtkMRMLThreeDViewDisplayableManagerFactory.GetInstance()
        style = slicer.vtkMRMLThreeDViewInteractorStyle()
        super().__init__(application_logic, node, factory, managers, style)

    def ras_to_pixel(self, point_ras):
        self.renderer.SetWorldPoint(*point_ras, 1)
        self.renderer.WorldToDisplay()
        x, y, _ = self.renderer.GetDisplayPoint()
        return QtCore.QPoint(round(x), SIZE[1] - 1 - round(y))
