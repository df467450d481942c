import pytest

from AbdoSegLib.segmentation import Segmentation


@pytest.fixture
def app(application):
    """The module, open on an empty scene. A fault that PythonQt would only print fails the test."""
    from Testing.host.pythonqt import faults

    application.scene.Clear()
    application.open_module()
    yield application
    if application.module_widget is None:
        application.open_module()
    application.close_module()
    errors = faults.copy()
    faults.clear()
    if errors:
        raise errors[0]


@pytest.fixture
def segmentation_controller(app, sample_scan, sample_labels):
    """The sample with its reference labels, opened as an imported segmentation."""
    from AbdoSegScene.segmentations import add_segmentation
    from AbdoSegScene.views import show_scan
    from AbdoSegScene.volumes import add_volume

    volume_node = add_volume(sample_scan, "CT")
    show_scan(volume_node)
    node = add_segmentation(Segmentation.from_ids(sample_labels), volume_node, "Imported", "")
    app.find_widget("resultSelector").setCurrentNode(node)
    app.wait_until_idle()
    return app.controller.session.segmentation_controller
