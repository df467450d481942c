"""A stand-in for qMRMLNodeComboBox. As in the real one, a QComboBox holds the selection."""

from PySide6 import QtCore, QtWidgets


def _create_property(value_type, name):
    return QtCore.Property(
        value_type,
        lambda self: self.settings[name],
        lambda self, value: self.settings.update({name: value}),
    )


class NodeComboBox(QtWidgets.QWidget):
    """Removing the current node selects its neighbour, and a scene import resets the selection."""

    CPP_SIGNALS = ("currentNodeChanged(vtkMRMLNode*)", "nodeActivated(vtkMRMLNode*)")
    currentNodeChanged = QtCore.Signal(object)
    nodeActivated = QtCore.Signal(object)

    nodeTypes = _create_property("QStringList", "nodeTypes")
    showChildNodeTypes = _create_property(bool, "showChildNodeTypes")
    addEnabled = _create_property(bool, "addEnabled")
    removeEnabled = _create_property(bool, "removeEnabled")
    noneEnabled = _create_property(bool, "noneEnabled")
    noneDisplay = _create_property(str, "noneDisplay")

    def __init__(self):
        super().__init__()
        self.settings = {"noneEnabled": False, "noneDisplay": "None"}
        self._scene, self._observers = None, []
        self._box = QtWidgets.QComboBox()
        self._box.setSizeAdjustPolicy(QtWidgets.QComboBox.AdjustToMinimumContentsLengthWithIcon)
        self._box.currentIndexChanged.connect(self._emit_current_node)
        self._box.activated.connect(lambda _: self.nodeActivated.emit(self.currentNode()))
        layout = QtWidgets.QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._box)
        observers = self._observers
        self.destroyed.connect(lambda: [subject.RemoveObserver(tag) for subject, tag in observers])

    def setMRMLScene(self, scene):
        self._scene = scene
        self._observe(scene, scene.NodeAddedEvent, self._update_items)
        self._observe(scene, scene.NodeRemovedEvent, self._update_items)
        self._observe(scene, scene.EndImportEvent, self._reset_items)
        self._reset_items()

    def currentNode(self):
        return self._scene.GetNodeByID(self._box.currentData() or "")

    def setCurrentNode(self, node):
        self.setCurrentNodeID(node.GetID() if node else "")

    def setCurrentNodeID(self, node_id):
        index = self._box.findData(node_id)
        is_new_node = bool(node_id) and index not in (-1, self._box.currentIndex())
        self._box.setCurrentIndex(max(index, 0 if self.settings["noneEnabled"] else -1))
        if is_new_node:
            # The real one selects a node by sending Enter to the list.
            self._box.activated.emit(index)

    def _observe(self, subject, event, action):
        self._observers.append((subject, subject.AddObserver(event, lambda *_: action())))

    def _emit_current_node(self):
        self.currentNodeChanged.emit(self.currentNode())

    def _reset_items(self):
        self._box.clear()
        if self.settings["noneEnabled"]:
            self._box.addItem(self.settings["noneDisplay"], "")
        self._update_items()

    def _update_items(self):
        nodes = {
            node.GetID(): node
            for node_class in self.settings["nodeTypes"]
            for node in self._scene.GetNodesByClass(node_class)
            if node.GetClassName() == node_class and not node.GetHideFromEditors()
        }
        for index in reversed(range(self._box.count())):
            if self._box.itemData(index) not in ("", *nodes):
                self._box.removeItem(index)
        for node_id, node in nodes.items():
            if self._box.findData(node_id) < 0:
                self._box.addItem(node.GetName() or "", node_id)
                self._observe(node, "ModifiedEvent", lambda node=node: self._update_name(node))

    def _update_name(self, node):
        index = self._box.findData(node.GetID()) if node.GetScene() else -1
        if index >= 0 and self._box.itemText(index) != node.GetName():
            self._box.setItemText(index, node.GetName())
            if index == self._box.currentIndex():
                self._emit_current_node()
