"""Observers of VTK objects that are removed together."""

from collections.abc import Callable
from typing import Any

from vtkmodules.util.misc import calldata_type
from vtkmodules.util.vtkConstants import VTK_OBJECT


class Observers:
    def __init__(self) -> None:
        self._tags: list[tuple[Any, int]] = []

    def add(self, subject: Any, event: Any, action: Callable[[], Any], priority: float = 0) -> int:
        tag: int = subject.AddObserver(event, lambda *_: action(), priority)
        self._tags.append((subject, tag))
        return tag

    def add_node_observer(self, scene: Any, event: int, action: Callable[[Any], Any]) -> None:
        """`action` receives the node that `event` is about."""
        callback = calldata_type(VTK_OBJECT)(lambda _scene, _event, node: action(node))
        self._tags.append((scene, scene.AddObserver(event, callback)))

    def remove_all(self) -> None:
        while self._tags:
            subject, tag = self._tags.pop()
            subject.RemoveObserver(tag)
