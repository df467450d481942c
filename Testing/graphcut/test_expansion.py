from itertools import combinations, pairwise, product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from AbdoSegLib.graphcut.cut import Edges
from AbdoSegLib.graphcut.expansion import Energy
from AbdoSegLib.methods.atlas.energy import compute_adjacency_distances

NODE_COUNT = 7


def create_random_energy(seed, label_count):
    rng = np.random.default_rng(seed)
    first, second = np.array(
        [p for p in combinations(range(NODE_COUNT), 2) if rng.random() < 0.5] or [(0, 1)]
    ).T
    costs = rng.uniform(0, 3, (label_count, NODE_COUNT))
    costs[1:][rng.random((label_count - 1, NODE_COUNT)) < 0.2] = np.inf
    adjacency = np.triu(rng.random((label_count,) * 2) < 0.4, 1) | np.eye(
        label_count, k=1, dtype=bool
    )
    edges = Edges(first, second, rng.uniform(0, 1.5, len(first)))
    return Energy(costs, edges, compute_adjacency_distances(adjacency))


def find_minimum_energy(energy, choices):
    return min(energy(np.array(labels)) for labels in product(*choices))


seeds = st.integers(0, 10_000)


@given(seeds, st.integers(0, 3))
def test_a_move_is_the_best_of_all_expansions(seed, label):
    energy = create_random_energy(seed, 4)
    start = energy.costs.argmin(axis=0)
    best = find_minimum_energy(energy, [(current, label) for current in start])
    assert np.isclose(energy(energy.expand(start, label)), best)


@given(seeds)
def test_two_labels_are_solved_exactly(seed):
    energy = create_random_energy(seed, 2)
    assert np.isclose(
        energy(energy.minimize(5)), find_minimum_energy(energy, [(0, 1)] * NODE_COUNT)
    )


@given(seeds)
def test_the_energy_never_rises_and_ends_within_the_proven_bound(seed):
    energy = create_random_energy(seed, 3)
    values = [energy(energy.costs.argmin(axis=0)), *map(energy, energy.iterate_alpha_expansion(10))]
    assert all(later <= earlier + 1e-9 for earlier, later in pairwise(values))
    assert values[-1] <= 2 * energy.distances.max() * find_minimum_energy(
        energy, [range(3)] * NODE_COUNT
    )


def test_adjacency_distance_is_the_shortest_path_between_classes():
    chain = np.eye(4, k=1, dtype=bool)
    assert compute_adjacency_distances(chain)[0].tolist() == [0, 1, 2, 3]
