import os
import re
import subprocess
import sys
import textwrap
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest

from AbdoSegLib.runtime import requirements

pytestmark = pytest.mark.slicer
OPTIONAL_MODULES = [package.module for package in requirements.PACKAGES]


@pytest.fixture
def missing_modules(app, monkeypatch):
    modules = set(OPTIONAL_MODULES)
    monkeypatch.setattr(requirements, "find_spec", lambda name: None if name in modules else name)
    app.click("step0")
    return modules


def test_the_module_opens_without_the_optional_packages(tmp_path):
    script = f"""
import pathlib, sys
sys.modules.update(dict.fromkeys({OPTIONAL_MODULES}))
from Testing.host.application import Application
app = Application(pathlib.Path(sys.argv[1]))
app.open_module()
print(app.find_widget("missingLabel").text())
app.close_module()
"""
    root = Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=root, text=True)
    assert all(package.name in output for package in requirements.PACKAGES)


def test_installing_pins_every_installed_package_and_fetches_no_torch(
    app, missing_modules, monkeypatch
):
    call = {}

    def pip_ensure(requirements, *, constraints, requester):
        call.update(requirements=requirements, pins=constraints.read_text().split())
        missing_modules.clear()

    monkeypatch.setitem(sys.modules, "slicer.packaging", SimpleNamespace(pip_ensure=pip_ensure))
    app.click("installButton")
    names = [requirement.partition(">")[0] for requirement in call["requirements"]]
    assert names == ["onnxruntime", "PyMaxflow", "scikit-image", "reportlab", "fontpkg-noto-sans"]
    bundled = ("numpy", "simpleitk", "packaging")
    assert {f"{name}=={version(name)}" for name in bundled} < set(call["pins"])
    assert not app.find_widget("missingLabel").isVisible()


@pytest.mark.parametrize(
    ("failure", "message"),
    [(RuntimeError(), "declined"), (subprocess.CalledProcessError(1, "pip"), "Without internet")],
)
def test_a_declined_or_failed_installation_reports_its_cause(
    app, missing_modules, monkeypatch, failure, message
):
    packaging = SimpleNamespace(pip_ensure=Mock(side_effect=failure))
    monkeypatch.setitem(sys.modules, "slicer.packaging", packaging)
    app.click("installButton")
    assert message in app.wait_until_idle()
    assert app.find_widget("missingLabel").isVisible()


def test_segment_offers_the_network_rather_than_fall_back_to_the_atlas(
    app, missing_modules, monkeypatch
):
    missing_modules.intersection_update({"onnxruntime"})
    pip_ensure = Mock(side_effect=RuntimeError())
    monkeypatch.setitem(sys.modules, "slicer.packaging", SimpleNamespace(pip_ensure=pip_ensure))
    app.click("sampleButton")
    app.click("segmentButton")
    assert "declined" in app.wait_until_idle()
    assert pip_ensure.call_args.args == ([requirements.ONNX_RUNTIME.requirement],)


def test_gpu_support_is_offered_only_with_a_driver_and_keeps_the_pins(app, monkeypatch):
    from AbdoSegScene import installing

    monkeypatch.setitem(sys.modules, "torch", None)
    app.click("sampleButton")
    for has_driver in (False, True):
        monkeypatch.setattr(installing, "has_cuda_driver", lambda value=has_driver: value)
        app.close_module()
        app.open_module()
        app.wait_until_idle()
        assert app.find_widget("gpuButton").isEnabled() == has_driver
    app.click("segmentAdvanced")
    app.click("gpuButton")
    assert "add the PyTorch extension" in app.wait_until_idle()

    pins, results = [], [None, "torch"]

    def install_torch(askConfirmation, torchVersionRequirement):
        assert askConfirmation
        (uri,) = os.environ["PIP_CONSTRAINT"].split()
        pins.extend(Path(url2pathname(urlparse(uri).path)).read_text().split())
        return results.pop(0)

    monkeypatch.setenv("PIP_CONSTRAINT", "")
    logic = SimpleNamespace(installTorch=install_torch)
    monkeypatch.setitem(sys.modules, "PyTorchUtils", Mock(PyTorchUtilsLogic=lambda: logic))
    for message in ("declined", "without a restart"):
        app.click("gpuButton")
        assert message in app.wait_until_idle()
    assert f"numpy=={version('numpy')}" in pins
    assert not os.environ["PIP_CONSTRAINT"]


def test_the_desktop_workflow_installs_what_the_button_does(app, missing_modules, monkeypatch):
    pip_ensure = Mock()
    monkeypatch.setitem(sys.modules, "slicer.packaging", SimpleNamespace(pip_ensure=pip_ensure))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    workflow = Path(__file__).parents[2] / ".github" / "workflows" / "desktop-slicer.yml"
    exec(textwrap.dedent(re.search(r'PythonSlicer -c "(.*?)"', workflow.read_text(), re.S)[1]))
    app.click("installButton")
    from_workflow, from_button = pip_ensure.call_args_list
    assert from_workflow.args == from_button.args
    assert "constraints" in from_workflow.kwargs
