"""Factories for the panel's widgets."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import qt
import slicer
from PIL import Image

# Pillow would otherwise import its file formats within the tick that shows the first image.
Image.preinit()

Action = Callable[[], Any]
PRIMARY_STYLE = (
    "QPushButton { background: #1f6fd6; color: white; font-weight: bold; border: none;"
    " border-radius: 4px; padding: 7px 12px }"
    "QPushButton:hover { background: #185bb2 }"
    "QPushButton:disabled { background: #9aa7b8 }"
)
FOOTNOTE_STYLE = "font-size: 8pt"
WARNING_STYLE = "background: #fff1dc; color: #4d3000; border-radius: 4px; padding: 5px"


def set_object_name(widget: Any, name: str, tooltip: str = "") -> Any:
    widget.objectName = name
    widget.toolTip = tooltip
    return widget


def create_button(
    name: str, text: str, tooltip: str, action: Action, *, primary: bool = False
) -> Any:
    widget = set_object_name(qt.QPushButton(text), name, tooltip)
    widget.styleSheet = PRIMARY_STYLE if primary else ""
    widget.connect("clicked()", action)
    return widget


def create_label(name: str, text: str = "", style: str = "") -> Any:
    """The text is never parsed as HTML, because it can contain names that users typed."""
    widget = set_object_name(qt.QLabel(text), name)
    widget.setTextFormat(qt.Qt.PlainText)
    widget.wordWrap = True
    widget.styleSheet = style
    return widget


def set_message(widget: Any, text: str) -> None:
    widget.text = text
    widget.visible = bool(text)


def create_combo_box(
    name: str, tooltip: str, items: Sequence[str] = (), action: Action | None = None
) -> Any:
    """`action` is called only when the user selects an item."""
    widget = set_object_name(qt.QComboBox(), name, tooltip)
    widget.setSizeAdjustPolicy(qt.QComboBox.AdjustToMinimumContentsLengthWithIcon)
    widget.minimumContentsLength = 10
    widget.addItems(list(items))
    if action:
        widget.connect("activated(int)", lambda _: action())
    return widget


def create_node_selector(name: str, node_class: str, none_text: str = "") -> Any:
    selector = set_object_name(slicer.qMRMLNodeComboBox(), name)
    selector.nodeTypes = [node_class]
    selector.showChildNodeTypes = False
    selector.addEnabled = False
    selector.removeEnabled = False
    selector.noneEnabled = bool(none_text)
    selector.noneDisplay = none_text or "None"
    selector.setMRMLScene(slicer.mrmlScene)
    return selector


def create_table(name: str, headers: Sequence[str]) -> Any:
    widget = set_object_name(qt.QTableWidget(0, len(headers)), name)
    widget.setHorizontalHeaderLabels(list(headers))
    widget.setEditTriggers(qt.QAbstractItemView.NoEditTriggers)
    widget.setSelectionBehavior(qt.QAbstractItemView.SelectRows)
    widget.setSelectionMode(qt.QAbstractItemView.SingleSelection)
    widget.showGrid = widget.wordWrap = False
    # Without focus, the letters of the shortcuts do not search it.
    widget.setFocusPolicy(qt.Qt.NoFocus)
    widget.verticalHeader().visible = False
    widget.verticalHeader().minimumSectionSize = 20
    widget.verticalHeader().defaultSectionSize = 20
    widget.horizontalHeader().stretchLastSection = True
    widget.horizontalHeader().highlightSections = False
    return widget


def _create_box(layout_class: Any, widgets: Sequence[Any], stretched_widget: Any) -> Any:
    box = qt.QWidget()
    layout = layout_class(box)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        child = qt.QLabel(widget) if isinstance(widget, str) else widget
        layout.addWidget(child, int(widget is stretched_widget))
    return box


def create_row(*widgets: Any, stretch: Any = None) -> Any:
    return _create_box(qt.QHBoxLayout, widgets, stretch)


def create_column(*widgets: Any, stretch: Any = None) -> Any:
    return _create_box(qt.QVBoxLayout, widgets, stretch)


def create_collapsible_section(name: str, *widgets: Any) -> Any:
    """Return the Advanced section, collapsed."""
    content, toggle = create_column(*widgets), set_object_name(qt.QToolButton(), name)

    def show(is_open: bool) -> None:
        content.visible = is_open
        toggle.setArrowType(qt.Qt.DownArrow if is_open else qt.Qt.RightArrow)

    toggle.text = "Advanced"
    toggle.checkable = toggle.autoRaise = True
    toggle.setToolButtonStyle(qt.Qt.ToolButtonTextBesideIcon)
    toggle.connect("toggled(bool)", show)
    show(False)
    return create_column(toggle, content)


class PathPicker:
    """Selects a directory or, with a file filter as `pattern`, a file."""

    def __init__(self, name: str, placeholder: str, pattern: str = "") -> None:
        self.pattern = pattern
        self.line_edit = set_object_name(qt.QLineEdit(), name)
        self.line_edit.placeholderText = placeholder
        self.widget = create_row(
            self.line_edit,
            create_button(f"{name}Button", "Choose...", "", self._browse),
            stretch=self.line_edit,
        )

    @property
    def path(self) -> Path | None:
        # Windows' "Copy as path" adds quotes.
        text = self.line_edit.text.strip().strip('"')
        return Path(text).expanduser() if text else None

    def _browse(self) -> None:
        if self.pattern:
            selected_path = qt.QFileDialog.getOpenFileName(
                self.widget, "Choose a file", "", self.pattern
            )
        else:
            selected_path = qt.QFileDialog.getExistingDirectory(self.widget, "Choose a folder")
        if selected_path:
            self.line_edit.text = selected_path


def create_color_icon(color: tuple[int, int, int]) -> Any:
    pixmap = qt.QPixmap(12, 12)
    pixmap.fill(qt.QColor(*color))
    return qt.QIcon(pixmap)


def show_image(widget: Any, image: Image.Image) -> None:
    image.save(file := io.BytesIO(), "BMP")
    pixmap = qt.QPixmap()
    # PythonQt may end raw bytes at the first zero, which Base64 has none of.
    pixmap.loadFromData(qt.QByteArray.fromBase64(base64.b64encode(file.getvalue())))
    widget.setPixmap(pixmap)
    # A crowded panel would otherwise clip the top, where the probe is.
    widget.minimumHeight = image.height


def create_shortcut(parent: Any, keys: str, action: Action) -> None:
    """The shortcut is active in the whole application while `parent` is visible."""
    shortcut = qt.QShortcut(qt.QKeySequence(keys), parent)
    shortcut.setContext(qt.Qt.ApplicationShortcut)
    shortcut.connect("activated()", action)


@contextmanager
def block_signals(*widgets: Any) -> Iterator[None]:
    """Suppress the signals of `widgets`, so that a change does not count as user input."""
    previous_states = [widget.blockSignals(True) for widget in widgets]
    try:
        yield
    finally:
        for widget, was_blocked in zip(widgets, previous_states, strict=True):
            widget.blockSignals(was_blocked)
