import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
OFFLINE = """
import sys
def refuse(event, arguments):
    if event.startswith("socket."):
        raise SystemExit(event)
sys.addaudithook(refuse)
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the files that a commit of the working tree would hold."""
    directory = tmp_path_factory.mktemp("repository")
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=CHECKOUT, text=True).splitlines():
        if (CHECKOUT / name).exists():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, directory / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "test"]):
        subprocess.run([*git, *arguments], cwd=directory, check=True)
    return directory


def run_pip(command, *arguments):
    flags = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", command, *flags, *arguments], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_works_offline_outside_the_checkout(repository, tmp_path, source):
    site = tmp_path / "site"
    if source == "wheel":
        run_pip("wheel", repository, "--wheel-dir", tmp_path)
    run_pip("install", "--target", site, next(tmp_path.glob("*.whl"), f"git+{repository.as_uri()}"))
    (site / "sitecustomize.py").write_text(OFFLINE)
    environment = {**os.environ, "PYTHONPATH": str(site)}
    subprocess.run([site / "bin" / "abdoseg", "demo"], cwd=tmp_path, env=environment, check=True)
    assert (site / "AbdoSegLib" / "data" / "densevnet.npz").exists()
    report = json.loads((tmp_path / "abdoseg-demo" / "report.json").read_text())
    assert 1200 < report["structures"]["liver"]["volume_ml"] < 2400


def test_cmake_installs_every_file_of_the_extension(repository, tmp_path):
    def run_cmake(*arguments):
        subprocess.run([sys.executable, "-m", "cmake", *arguments], check=True)

    def list_files(directory, root):
        return {path.relative_to(root) for path in directory.rglob("*") if path.is_file()}

    build, modules = tmp_path / "build", tmp_path / "modules"
    run_cmake("-S", repository, "-B", build, f"-DSlicer_DIR={CHECKOUT}/Testing/host/cmake")
    run_cmake("--install", build, "--prefix", modules)
    sources = list_files(repository / "AbdoSeg", repository / "AbdoSeg")
    sources |= list_files(repository / "AbdoSegLib", repository)
    left_out = {path.name for path in sources - list_files(modules, modules)}
    assert left_out == {"CMakeLists.txt", "py.typed"}
    assert "py_AbdoSeg" in (build / "AbdoSeg" / "CTestTestfile.cmake").read_text()
