import numpy as np
import pytest

from AbdoSegLib.anatomy import PANCREAS
from AbdoSegLib.correction.local_graph_cut import compute_stroke_diff
from AbdoSegLib.correction.stroke_context import compute_geodesic_distances
from AbdoSegLib.correction.strokes import Stroke
from AbdoSegLib.imaging.volume import Volume

SHAPE = (24, 24, 24)
SCAN = Volume(np.full(SHAPE, 80, np.int16), np.diag([1.5, 1.5, 1.5, 1]))
STROKE = Stroke(PANCREAS.id, np.array([(12, 12, column) for column in range(9, 16)]))
SPHERE = np.linalg.norm(np.indices(SHAPE) - 12, axis=0) < 8


def apply_stroke(probabilities, *estimate_logits):
    labels = np.zeros(SHAPE, np.uint8)
    compute_stroke_diff(SCAN, labels, STROKE, [], probabilities, *estimate_logits).apply(labels)
    return labels > 0


@pytest.mark.parametrize(("spike_logit", "expected"), [(0.3, False), (9, True)])
def test_the_boundary_cost_removes_a_thin_spike_with_weak_logits(spike_logit, expected):
    logits = np.where(SPHERE, 5.0, -5.0)
    logits[12, 12, 20:] = spike_logit
    mask = apply_stroke({}, lambda context, candidates: logits[candidates])
    assert mask[SPHERE].mean() > 0.99
    assert mask[12, 12, 22] == expected


def test_the_methods_probabilities_reach_the_classifier():
    def estimate_logits(context, candidates):
        return 10 * (context.inside_probability[candidates] - 0.5)

    probabilities = {PANCREAS.id: SCAN.with_array(SPHERE * np.uint8(255))}
    assert np.array_equal(apply_stroke(probabilities, estimate_logits), SPHERE)
    assert not np.array_equal(apply_stroke(probabilities), apply_stroke({}))


def test_geodesic_distance_takes_the_detour_around_a_barrier():
    seeds = np.zeros((1, 3, 3), bool)
    seeds[0, 0, 0] = True
    edge_costs = [np.ones((0, 3, 3)), np.ones((1, 2, 3)), np.ones((1, 3, 2))]
    edge_costs[2][0, :2, 1] = 100
    assert compute_geodesic_distances(seeds, edge_costs)[0, :, 2].tolist() == [6, 5, 4]
