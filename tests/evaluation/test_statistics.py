"""The intervals and tests, on simulated seeds whose truth is known."""

import numpy as np
import pytest
from scipy import stats

from muzero.evaluation.agreement import Samples, agreements
from muzero.evaluation.statistics import across_tasks, estimate, holm, paired_p


def covers(found, truth=0):
    return found.low <= truth <= found.high


@pytest.mark.parametrize("statistic", ["mean", "iqm"])
@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_intervals_cover_the_truth(seeds, statistic):
    samples = np.random.default_rng(seeds).normal(size=(4000, seeds))
    assert 0.93 <= np.mean([covers(estimate(x, statistic)) for x in samples]) <= 0.985


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize("spreads", [(1, 1), (1, 1, 1, 1), (0.2, 1, 3)])
def test_the_interval_across_tasks_covers_the_truth(seeds, spreads):
    # The tasks' means are symmetric about 0 where their spreads are, so the true figure is 0.
    means = np.linspace(-1, 1, len(spreads)) * (len(set(spreads)) == 1)
    samples = np.random.default_rng(seeds).normal(means, spreads, (600, seeds, len(spreads)))
    assert 0.93 <= np.mean([covers(across_tasks(x.T)) for x in samples]) < 1


def test_against_scipy_and_by_hand():
    sample = [3.0, 1, 4, 1, 5, 9, 2, 6]
    assert estimate(sample)[1:] == pytest.approx(stats.ttest_1samp(sample, 0).confidence_interval())
    assert across_tasks([sample[:4], sample[4:]]).value == stats.trim_mean(sample, 0.25) == 3.5
    assert holm([0.04, 0.01, 0.03]).tolist() == pytest.approx([0.06, 0.03, 0.06])
    assert (paired_p([2, 2, 2]), paired_p([0, 0])) == (0.25, 1)
    assert estimate([7]).as_list() == [7, None, None]


def alarm_rate(figures, new_seeds, shift, trials, stalls=False):
    """The share of reruns that disagree. `shift` is added to the first figure."""
    random, alarms = np.random.default_rng(0), 0
    for _ in range(trials):
        old, new = random.normal(100, 1, (figures, 5)), random.normal(100, 1, (figures, new_seeds))
        if stalls:
            old, new = (
                np.where(random.random(x.shape) < 0.2, 10 * x - 950, 100) for x in (old, new)
            )
        new[0] += shift
        found = agreements([Samples(*pair, stalls) for pair in zip(old, new, strict=True)])
        alarms += any(figure.agrees is False for figure in found)
    return alarms / trials


@pytest.mark.parametrize("new_seeds", [1, 5])
def test_false_alarms_over_100_figures(new_seeds):
    assert alarm_rate(100, new_seeds, 0, 400) <= 0.065


@pytest.mark.parametrize("new_seeds", [1, 5])
def test_runs_that_stall_one_time_in_five_raise_few_false_alarms(new_seeds):
    assert alarm_rate(20, new_seeds, 0, 100, stalls=True) <= 0.05


def test_a_shift_of_three_standard_deviations_is_mostly_caught():
    assert alarm_rate(1, 5, 3, 300) > 0.95 and alarm_rate(10, 5, 3, 300) > 0.7


def test_it_says_when_it_cannot_tell():
    stalled, wide, shifted, same = agreements(
        [
            Samples([500] * 5, [270], True),
            Samples([200, 500, 350, 480, 355], [120], True),
            Samples([500] * 5, [270, 280, 275], True),
            Samples([10, 11, 9, 12, 8], [10, 12, 9, 11, 9], True, 10),
        ]
    )
    assert [(x.agrees, x.conclusive) for x in (stalled, wide, shifted, same)] == [
        (None, False),
        (True, False),
        (False, True),
        (True, True),
    ]
