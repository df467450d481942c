"""An exact sign test for differences that come in correlated clusters."""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy import stats


def run_sign_test(signs: Sequence[int], clusters: Sequence[Hashable]) -> float:
    """Return the two-sided p-value of the count of positive `signs`.

    Ties, which are 0, are omitted.

    Under the null hypothesis, each cluster wins at its observed rate or, with equal probability,
    loses at that rate. With clusters of one, this is the ordinary sign test.
    """
    groups: dict[Hashable, list[bool]] = {}
    for sign, cluster in zip(signs, clusters, strict=True):
        if sign:
            groups.setdefault(cluster, []).append(sign > 0)
    probabilities = np.ones(1)
    for wins in groups.values():
        distribution = stats.binom.pmf(np.arange(len(wins) + 1), len(wins), np.mean(wins))
        probabilities = np.convolve(probabilities, (distribution + distribution[::-1]) / 2)
    deviations = np.abs(np.arange(len(probabilities)) - (len(probabilities) - 1) / 2)
    return min(
        float(probabilities[deviations >= deviations[sum(map(sum, groups.values()))]].sum()), 1
    )
