"""The nodes that belong to a segmentation. Node references link them, in a saved scene too."""

from itertools import count
from typing import Any

import slicer

from AbdoSegScene.frames import FRAME_ATTRIBUTE

ROLE_PREFIX = "AbdoSeg."
BASE_NAME_ATTRIBUTE = "AbdoSeg.Name"
FOLDER_ATTRIBUTE = "AbdoSeg.Folder"


def copy_subject_hierarchy_parent(node: Any, source_node: Any) -> None:
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    parent = hierarchy.GetItemParent(hierarchy.GetItemByDataNode(source_node))
    hierarchy.SetItemParent(hierarchy.GetItemByDataNode(node), parent)


class ReferencedNodes:
    def __init__(self, owner: Any) -> None:
        self.owner = owner
        # `owner` loses its references when it is removed from the scene.
        self._nodes = list(map(self.get, self.get_roles()))

    def get(self, role: str) -> Any:
        return self.owner.GetNodeReference(ROLE_PREFIX + role)

    def get_roles(self, prefix: str = "") -> list[str]:
        role_count = self.owner.GetNumberOfNodeReferenceRoles()
        names = map(self.owner.GetNthNodeReferenceRole, range(role_count))
        roles = [n.removeprefix(ROLE_PREFIX) for n in names if n.startswith(ROLE_PREFIX + prefix)]
        return [role for role in roles if self.get(role)]

    def get_displayable_nodes(self) -> dict[str, Any]:
        nodes = {role: self.get(role) for role in self.get_roles()}
        return {role: node for role, node in nodes.items() if node.IsA("vtkMRMLDisplayableNode")}

    def ensure_node(self, role: str, node_class: str, name: str) -> Any:
        """Return the node for `role`. A new one has the owner's frame and transform."""
        if (node := self.get(role)) is None:
            node = slicer.mrmlScene.AddNewNodeByClass(node_class, name)
            node.CreateDefaultDisplayNodes()
            node.SetAndObserveTransformNodeID(self.owner.GetTransformNodeID())
            node.SetAttribute(FRAME_ATTRIBUTE, self.owner.GetAttribute(FRAME_ATTRIBUTE))
            self._add_reference(role, node)
            self.set_name(role, name)
            hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
            folder_item = self._find_folder_item(hierarchy) or self._add_folder_item(hierarchy)
            hierarchy.SetItemParent(hierarchy.GetItemByDataNode(node), folder_item)
        return node

    def set_name(self, role: str, base_name: str) -> None:
        """Make the name unique in the scene, because the Save dialog names files after nodes."""
        node, name = self.get(role), f"{base_name} ({self.owner.GetName()})"
        node.SetAttribute(BASE_NAME_ATTRIBUTE, base_name)
        for number in count(1):
            candidate = name if number == 1 else f"{name} {number}"
            if slicer.mrmlScene.GetFirstNodeByName(candidate) in (None, node):
                node.SetName(candidate)
                return

    def update_names(self) -> None:
        for role, node in self.get_displayable_nodes().items():
            self.set_name(role, node.GetAttribute(BASE_NAME_ATTRIBUTE) or node.GetName())

    def _add_reference(self, role: str, node: Any) -> None:
        self.owner.SetNodeReferenceID(ROLE_PREFIX + role, node.GetID())
        self._nodes = [*self._get_present_nodes(), node]

    def _get_present_nodes(self) -> list[Any]:
        return [node for node in self._nodes if node.GetScene()]

    def _find_folder_item(self, hierarchy: Any) -> int | None:
        for node in self._get_present_nodes():
            item = hierarchy.GetItemByDataNode(node)
            parent: int = item and hierarchy.GetItemParent(item)
            if parent and hierarchy.GetItemAttribute(parent, FOLDER_ATTRIBUTE):
                return parent
        return None

    def _add_folder_item(self, hierarchy: Any) -> int:
        study_item = hierarchy.GetItemParent(hierarchy.GetItemByDataNode(self.owner))
        item: int = hierarchy.CreateFolderItem(study_item, f"{self.owner.GetName()} in 3D")
        hierarchy.SetItemAttribute(item, FOLDER_ATTRIBUTE, "1")
        hierarchy.SetItemExpanded(item, False)
        return item

    def remove(self, role: str) -> None:
        if node := self.get(role):
            slicer.mrmlScene.RemoveNode(node)

    def remove_all(self) -> None:
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        folder_item = self._find_folder_item(hierarchy)
        for node in self._get_present_nodes():
            slicer.mrmlScene.RemoveNode(node)
        if folder_item and not hierarchy.GetNumberOfItemChildren(folder_item):
            hierarchy.RemoveItem(folder_item)

    def get_text(self, role: str) -> str:
        return str(node.GetText()) if (node := self.get(role)) else ""

    def set_text(self, role: str, text: str) -> None:
        """Store `text` in the scene file itself, so that every way of saving includes it."""
        if (node := self.get(role)) is None:
            node = slicer.vtkMRMLTextNode()
            node.SetName(f"AbdoSeg {role}")
            node.SetHideFromEditors(True)
            node.SetForceCreateStorageNode(node.CreateStorageNodeNever)
            slicer.mrmlScene.AddNode(node)
            self._add_reference(role, node)
        node.SetText(text)
