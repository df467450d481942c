"""A run's loss and validation Dice, as a table and a picture."""

from pathlib import Path

from matplotlib.figure import Figure

from AbdoSegLib.storage.atomic_write import write_file_atomically
from AbdoSegLib.storage.tables import read_table, write_table

TABLE, PICTURE = "curves.csv", "curves.png"
TITLES = {"loss": "Training loss", "dice": "Mean validation Dice"}


def extend_curves(run_directory: Path, **latest: float) -> None:
    """Takes `step`, `loss` and perhaps `dice`."""
    stored = (
        read_table(run_directory / TABLE, ("step",)) if (run_directory / TABLE).exists() else []
    )
    earlier = [{key: float(text) for key, text in row.items() if text} for row in stored]
    rows = [*(row for row in earlier if row["step"] < latest["step"]), latest]
    with write_file_atomically(run_directory / TABLE) as partial:
        write_table(partial, ({key: round(value, 4) for key, value in row.items()} for row in rows))

    shown = [key for key in TITLES if any(key in row for row in rows)]
    figure = Figure((5 * len(shown), 3.6), layout="constrained")
    for key, panel in zip(shown, figure.subplots(1, len(shown), squeeze=False)[0], strict=True):
        panel.plot(
            *zip(*((row["step"], row[key]) for row in rows if key in row), strict=True), ".-"
        )
        panel.set(title=TITLES[key], xlabel="Step")
        panel.grid(alpha=0.3)
    with write_file_atomically(run_directory / PICTURE) as partial:
        figure.savefig(partial)
