"""What desktop Slicer sets up before it loads a module."""

import os
import shlex
import sys
import time
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import slicer
import slicer.util
import vtk
from PySide6 import QtCore, QtWidgets
from PySide6.QtTest import QTest

from Testing.host import pythonqt, scripted_module
from Testing.host.node_combo_box import NodeComboBox
from Testing.host.views import SliceView, ThreeDView

MODULE_DIRECTORY = Path(__file__).parents[2] / "AbdoSeg"
PANEL_WIDTH = 450
ORIENTATIONS = {"Red": "Axial", "Green": "Coronal", "Yellow": "Sagittal"}


class Application:
    def __init__(self, directory):
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
        os.environ.setdefault("VTK_DEFAULT_OPENGL_WINDOW", "vtkOSOpenGLRenderWindow")
        self.qt = QtWidgets.QApplication([])
        self._create_scene(directory)
        self._create_window()
        self._create_launcher(directory)
        layout_manager = SimpleNamespace(
            mrmlSliceLogics=self.logic.GetSliceLogics,
            sliceViewNames=lambda: tuple(ORIENTATIONS),
            sliceWidget=lambda name: self.views[name].as_slice_widget(),
        )
        slicer.app = SimpleNamespace(
            layoutManager=lambda: layout_manager, processEvents=self.qt.processEvents
        )
        slicer.util.selectModule = lambda name: self.module_widget or self.open_module()
        slicer.util.getModuleWidget = lambda name: self.module_widget
        slicer.qMRMLNodeComboBox = pythonqt.WrappedClass(NodeComboBox)
        sys.modules["qt"] = pythonqt.make_qt_module()
        sys.modules["slicer.ScriptedLoadableModule"] = scripted_module
        sys.path.insert(0, str(MODULE_DIRECTORY))
        self.module_widget = None
        self.module = import_module("AbdoSeg").AbdoSeg(SimpleNamespace())

    def _create_scene(self, directory):
        self.scene = slicer.mrmlScene = slicer.vtkMRMLScene()
        cache, io_manager = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
        cache.SetRemoteCacheDirectory(str(directory / "cache"))
        io_manager.SetCacheManager(cache)
        self.scene.SetCacheManager(cache)
        self.scene.SetDataIOManager(io_manager)
        self.logic = slicer.vtkSlicerApplicationLogic()
        self.logic.SetMRMLScene(self.scene)
        self.logic.SetTemporaryPath(str(directory))
        self.logic.SetSliceLogics(vtk.vtkCollection())
        self.logic.GetColorLogic().SetMRMLScene(self.scene)
        self.logic.GetColorLogic().AddDefaultColorNodes()
        self.logic.SetModuleLogic("Colors", self.logic.GetColorLogic())
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(self.scene, True)

        slicer.modules = SimpleNamespace()
        for name, logic in {
            "Volumes": slicer.vtkSlicerVolumesLogic(),
            "Markups": slicer.vtkSlicerMarkupsLogic(),
            "Models": slicer.vtkSlicerModelsLogic(),
            "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic(),
        }.items():
            logic.SetMRMLApplicationLogic(self.logic)
            logic.SetMRMLScene(self.scene)
            self.logic.SetModuleLogic(name, logic)
            setattr(slicer.modules, name.lower(), SimpleNamespace(logic=lambda logic=logic: logic))

        # On the desktop, Qt plug-ins keep the subject hierarchy.
        @vtk.calldata_type(vtk.VTK_OBJECT)
        def add_item(scene, event, node):
            if node.IsA("vtkMRMLDisplayableNode") and not scene.IsImporting():
                hierarchy = scene.GetSubjectHierarchyNode()
                hierarchy.CreateItem(hierarchy.GetSceneItemID(), node)

        @vtk.calldata_type(vtk.VTK_OBJECT)
        def remove_item(scene, event, node):
            if node.IsA("vtkMRMLDisplayableNode") and not scene.IsClosing():
                hierarchy = scene.GetSubjectHierarchyNode()
                if item := hierarchy.GetItemByDataNode(node):
                    hierarchy.RemoveItem(item, False, False)

        self.scene.GetSubjectHierarchyNode()
        self.scene.AddObserver(self.scene.NodeAddedEvent, add_item)
        self.scene.AddObserver(self.scene.NodeAboutToBeRemovedEvent, remove_item)
        self.scene.AddObserver(
            self.scene.StartCloseEvent,
            lambda scene, _: scene.GetSubjectHierarchyNode().RemoveAllItems(False),
        )

    def _create_window(self):
        self.views = {
            name: SliceView(self.scene, self.logic, name, orientation)
            for name, orientation in ORIENTATIONS.items()
        }
        self.views["3D"] = ThreeDView(self.scene, self.logic)
        self.window = QtWidgets.QWidget()
        grid = QtWidgets.QGridLayout(self.window)
        grid.setColumnMinimumWidth(0, PANEL_WIDTH)
        for index, name in enumerate(("Red", "3D", "Green", "Yellow")):
            grid.addWidget(self.views[name], index // 2, 1 + index % 2)
        self.window.show()
        self.window.activateWindow()

    def _create_launcher(self, directory):
        """Like the real PythonSlicer, it runs Python as its child and does not pass on a kill."""
        launcher = directory / "PythonSlicer"
        launcher.write_text(f'#!/bin/sh\n{shlex.quote(sys.executable)} "$@"\nexit $?\n')
        launcher.chmod(0o755)
        os.environ["PATH"] += os.pathsep + str(directory)

    def open_module(self):
        from AbdoSeg import AbdoSegWidget

        self.module_panel = QtWidgets.QWidget()
        QtWidgets.QVBoxLayout(self.module_panel).setContentsMargins(0, 0, 0, 0)
        self.window.layout().addWidget(self.module_panel, 0, 0, 2, 1)
        self.module_widget = AbdoSegWidget(pythonqt.wrap(self.module_panel))
        self.module_widget.setup()
        self.qt.processEvents()

    def close_module(self):
        self.module_widget.cleanup()
        self.module_widget = None
        self.module_panel.deleteLater()
        self.qt.sendPostedEvents(None, QtCore.QEvent.DeferredDelete)

    @property
    def controller(self):
        return self.module_widget.panel.controller

    def click(self, name):
        widget = self.find_widget(name)
        assert widget.isVisible(), name
        assert widget.isEnabled(), name
        QTest.mouseClick(widget, QtCore.Qt.LeftButton)

    def click_row(self, name, row, x=None):
        table = self.find_widget(name)
        cell = table.visualRect(table.model().index(row, 0))
        point = QtCore.QPoint(x or cell.center().x() + 20, cell.center().y())
        QTest.mouseClick(table.viewport(), QtCore.Qt.LeftButton, pos=point)

    def select_item(self, name, text):
        box = self.find_widget(name)
        assert box.findText(text) >= 0, text
        box.setCurrentText(text)
        box.activated.emit(box.currentIndex())

    def press_key(self, key):
        QTest.keyClick(self.window, key)

    def wait_until_idle(self):
        """Wait until all work is done and shown, and return the panel's message."""
        for _ in range(3):
            self.wait_until(lambda: self.controller.is_up_to_date)
            QTest.qWait(25)
        return self.find_widget("statusLabel").text()

    def find_widget(self, name):
        return self.module_panel.findChild(QtWidgets.QWidget, name)

    def wait_until(self, condition, timeout_s=180):
        deadline = time.monotonic() + timeout_s
        while not condition():
            assert time.monotonic() < deadline, "timed out"
            self.qt.processEvents()
            time.sleep(0.002)

    def get_module_cpu_time(self):
        """Return the main thread's CPU time, without the host's software rendering."""
        return time.thread_time() - sum(view.paint_cpu_time for view in self.views.values())

    def save_screenshot(self, path):
        self.qt.processEvents()
        assert self.window.grab().save(str(path))
