import pytest

from Testing.host.pythonqt import faults

pytestmark = pytest.mark.slicer


@pytest.fixture
def button(application):
    import qt

    return qt.QPushButton("Go")


def test_properties_are_values_and_misspelt_ones_raise(button):
    button.text = "Stop"
    assert button.text == "Stop"
    with pytest.raises(AttributeError):
        button.txet = "Stop"
    with pytest.raises(AttributeError):
        button.width = 3
    with pytest.raises(ValueError, match="keyword"):
        button.setText(text="Stop")


def test_unknown_signals_and_failing_slots_are_recorded(button):
    assert not button.connect("clacked()", print)
    button.connect("clicked(bool)", lambda: 1 / 0)
    button.click()
    assert [type(faults.pop(0)) for _ in range(2)] == [AssertionError, ZeroDivisionError]
