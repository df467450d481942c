"""Files that each release wrote from the synthetic sample. Never regenerate or edit them.

0.1.0 is commit 1f7a35d, and 0.2.0 is 6d2ef79. `run/` is a small network stopped at step 2 of 4, and
`logits.npy` is its output. `scene.json` lists what `scene.mrb` held when it was saved; that scene's
surfaces were decimated first, to keep it small.
"""

from pathlib import Path

RELEASED_DIRECTORY = Path(__file__).parent
RELEASES = ("0.1.0", "0.2.0")
SCAN_PATH = RELEASED_DIRECTORY / "synthetic_ct.nii.gz"
LABELS_PATH = RELEASED_DIRECTORY / "synthetic_labels.nii.gz"
