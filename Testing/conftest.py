import os
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

from AbdoSegLib.imaging.sample import load_sample
from AbdoSegLib.pipeline import segment

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

IS_SLICER_ENVIRONMENT = find_spec("slicer") is not None
ONLY_IN_SLICER_ENVIRONMENT = ("module", "released/test_scenes.py")
# These need packages that Slicer lacks, or do not depend on the versions that it bundles.
NOT_IN_SLICER_ENVIRONMENT = (
    "networks",
    "evaluation",
    "training",
    "released/test_models.py",
    "cohort",
    "dataset",
    "cli/test_doctor.py",
    "test_install.py",
)
# Their tests on real scans are slow, and run in the current environment alone.
SYNTHETIC_IN_SLICER_ENVIRONMENT = ("methods", "navigation", "pipeline")


class ExcludedModule(pytest.Module):
    def collect(self):
        return []


def pytest_pycollect_makemodule(module_path, parent):
    """Leave the other environment's modules unimported, even if the command line names them."""
    excluded = NOT_IN_SLICER_ENVIRONMENT if IS_SLICER_ENVIRONMENT else ONLY_IN_SLICER_ENVIRONMENT
    if any(module_path.is_relative_to(Path(__file__).parent / name) for name in excluded):
        return ExcludedModule.from_parent(parent, path=module_path)
    return None


def pytest_collection_modifyitems(items):
    def is_for_other_environment(item):
        if not IS_SLICER_ENVIRONMENT:
            return item.get_closest_marker("slicer")
        directory = item.path.relative_to(Path(__file__).parent).parts[0]
        return directory in SYNTHETIC_IN_SLICER_ENVIRONMENT and "real_data" in item.fixturenames

    items[:] = [item for item in items if not is_for_other_environment(item)]


@pytest.fixture(scope="session")
def real_data():
    if "ABDOSEG_TEST_DATA" not in os.environ and not os.environ.get("CI"):
        pytest.skip("set ABDOSEG_TEST_DATA to test on real scans")
    return Path(os.environ["ABDOSEG_TEST_DATA"])


@pytest.fixture(scope="session")
def sample_scan():
    return load_sample()[0]


@pytest.fixture(scope="session")
def sample_labels():
    return load_sample()[1]


@pytest.fixture(scope="session")
def sample_case(sample_scan):
    return segment(sample_scan)


@pytest.fixture(scope="session")
def application(tmp_path_factory):
    from Testing.host.application import Application

    return Application(tmp_path_factory.mktemp("slicer"))
