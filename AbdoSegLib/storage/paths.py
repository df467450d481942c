"""The location of the files that ship with the package."""

from pathlib import Path

DATA_DIRECTORY = Path(__file__).resolve().parents[1] / "data"
