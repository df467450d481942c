"""The method that made a label map."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Provenance:
    """How the labels were made."""

    method: str
    model: str
    device: str
    monte_carlo_samples: int
