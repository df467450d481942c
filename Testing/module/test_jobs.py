import math
from pathlib import Path

import pytest

from AbdoSegLib.imaging.reading import read_scan

pytestmark = pytest.mark.slicer


@pytest.fixture(scope="module")
def shared_queue(application):
    from AbdoSegScene.jobs import JobQueue

    yield (queue := JobQueue())
    queue.stop_worker()


@pytest.fixture
def run_jobs(shared_queue):
    """Run jobs until all have ended, and return the final states that each one reported."""

    def run(*jobs):
        events = []
        shared_queue.listeners[:] = [lambda job: events.append((job, job.state.name))]
        for job in jobs:
            shared_queue.submit(job)
        while shared_queue.active_jobs:
            shared_queue.process_pending_work()
        return [[s for other, s in events if other is job and s != "ACTIVE"] for job in jobs]

    return run


def test_each_job_ends_in_exactly_one_state(run_jobs):
    from AbdoSegScene.jobs import Job

    results = []
    states = run_jobs(
        Job("a", (math.sqrt, 4), results.append),
        Job("a", (math.sqrt, 9), results.append),
        failing := Job("b", (read_scan, Path("/missing.nii")), results.append),
        Job("c", (math.sqrt, 16), results.append, "Shown", lambda: "Obsolete."),
        Job("d", (math.sqrt, 25), lambda _: Path("/missing").read_bytes()),
    )
    assert states == [["CANCELLED"], ["DONE"], ["FAILED"], ["CANCELLED"], ["FAILED"]]
    assert results == [3]
    assert "missing.nii" in str(failing.error)


def test_a_bug_on_the_main_thread_fails_its_job_and_is_raised(run_jobs, shared_queue):
    from AbdoSegScene.jobs import Job, JobState

    def divide_by_zero():
        yield None
        return 1 / (yield (math.floor, 0.5))

    with pytest.raises(ZeroDivisionError):
        run_jobs(job := Job("a", divide_by_zero(), display_name="Dividing"))
    assert job.state is JobState.FAILED
    assert shared_queue.foreground_job is None


def test_a_failed_rebuild_of_the_surfaces_is_reported_and_repeated_by_export(
    app, segmentation_controller, monkeypatch, tmp_path
):
    from AbdoSegScene import surfaces

    with monkeypatch.context() as patch:
        patch.setattr(surfaces, "Surfaces", math.sqrt)
        segmentation_controller.surfaces.rebuild_in_worker()
        assert app.wait_until_idle() != app.module_widget.panel.review.hint
        app.click("step3")
        app.find_widget("exportDirectory").setText(str(tmp_path))
        app.click("exportButton")
        assert not app.find_widget("exportButton").isEnabled()
        assert app.find_widget("cancelButton").isVisible()
        app.wait_until_idle()
    assert not list(tmp_path.iterdir())
    assert not app.find_widget("cancelButton").isVisible()
    app.click("exportButton")
    assert app.wait_until_idle().startswith("Exported")
    assert list(tmp_path.rglob("liver.stl"))
