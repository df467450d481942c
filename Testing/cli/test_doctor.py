import sys

from AbdoSegLib.cli.main import main


def test_the_doctor_names_what_is_missing_and_the_remedy(capfd, monkeypatch):
    assert main(["doctor"]) == 0
    assert "Nothing is missing" in capfd.readouterr().out
    monkeypatch.setitem(sys.modules, "maxflow", None)
    assert main(["doctor"]) == 0
    output = capfd.readouterr().out
    assert "missing; needed for strokes" in output
    assert 'pip install "PyMaxflow>=' in output
