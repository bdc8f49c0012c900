"""Seeded simulations: the intervals cover, the verdicts hold their error rate, and the race saves trials."""

import itertools

import numpy as np
import pytest
from quadrat.scoring.stats.comparison import Side, judge
from quadrat.scoring.stats.comparison import Test as Judging
from quadrat.scoring.stats.intervals import difference, mean_interval
from quadrat.scoring.stats.noise import components
from quadrat.scoring.stats.samples import Sample
from quadrat.scoring.stats.sequential import Race, always_valid
from scipy import stats

ONE = np.ones(1)


def passes(k, n):
    return (np.arange(n) < k).astype(float)


def side(tasks):
    cells = [Sample("", str(at), {}, len(own), np.arange(len(own)), own) for at, own in enumerate(tasks)]
    return Side("arm", {}, cells)


@pytest.mark.parametrize("n", [3, 5, 10])
def test_intervals_cover(n):
    draws = np.random.default_rng(n).normal(3, 2, (2000, n))
    low, high = np.array([mean_interval([draw], ONE, False) for draw in draws]).T
    assert 0.93 <= np.mean((low <= 3) & (high >= 3)) <= 0.97
    rates, k = np.linspace(0.01, 0.99, 99)[:, None], np.arange(n + 1)
    low, high = np.array([mean_interval([passes(each, n)], ONE, True) for each in k]).T
    assert 0.93 <= (stats.binom.pmf(k, n, rates) * ((low <= rates) & (rates <= high))).sum(axis=1).mean() <= 0.97


def test_intervals_match_scipy_and_none_is_empty():
    ours, theirs = np.array([0.2, 0.9, 0.4, 7]), np.array([0.1, 0.3, 0.35])
    assert mean_interval([ours], ONE, False) == pytest.approx(stats.ttest_1samp(ours, 0).confidence_interval())
    assert mean_interval([passes(2, 7)], ONE, True) == pytest.approx(
        stats.binomtest(2, 7).proportion_ci(0.95, "wilson")
    )
    welch = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    assert difference([ours], [theirs], False).interval() == pytest.approx(welch)
    assert mean_interval([passes(1, 1)], ONE, True) is None
    assert mean_interval([np.array([0.7, 0.7, 0.1 * 7])], ONE, False) is None


@pytest.mark.parametrize("n", [1, 2, 3, 5, 10, 20])
def test_equal_arms_on_one_task_get_a_false_verdict_at_most_5_percent_of_the_time_at_any_pass_rate(n):
    k = np.arange(n + 1)
    verdicts = [[judge(side([passes(a, n)]), side([passes(b, n)]), Judging()).verdict for a in k] for b in k]
    chances = stats.binom.pmf(k, n, np.linspace(0.01, 0.99, 99)[:, None])
    assert ((chances @ np.isin(verdicts, ["better", "worse"])) * chances).sum(axis=1).max() <= 0.05
    assert verdicts[0][n] == ("better" if n >= 5 else "undecided") and verdicts[n][n] == "undecided"


@pytest.mark.parametrize(("tasks", "n", "generalize"), [(3, 3, False), (10, 1, False), (10, 3, False), (10, 3, True)])
def test_equal_arms_on_several_tasks_get_a_false_verdict_at_most_5_percent_of_the_time(tasks, n, generalize):
    random = np.random.default_rng(0)
    rates = 1 / (1 + np.exp(random.normal(0, 1.2, (1500, 2 if generalize else 1, tasks, 1))))
    draws = (random.random((1500, 2, tasks, n)) < rates).astype(float)
    low, high = np.array([difference(*map(list, draw), True, generalize).interval() for draw in draws]).T
    assert np.mean((low > 0) | (high < 0)) <= 0.05


def test_variance_components_are_recovered():
    random, shape = np.random.default_rng(0), (4, 250, 3, 2)
    values = random.normal(0, 0.3, (*shape[:2], 1, 1)) + random.normal(0, 0.2, (*shape[:3], 1))
    values = values + random.normal(0, 0.25, shape) + np.arange(4).reshape(4, 1, 1, 1)
    assert components(values.tolist()) == pytest.approx((0.3**2, 0.2**2, 0.25**2), rel=0.12)


def race(skills, seed, tasks=50, trials=5):
    """The share of the matrix that was run, and the beaten arms."""
    random = np.random.default_rng(seed)
    rates = 1 / (1 + np.exp(random.normal(0, 1.2, (tasks, 1)) - skills))
    rewards = (random.random((trials, tasks, len(skills))) < rates).astype(float).tolist()
    found, used = Race(range(len(skills)), range(tasks)), 0
    for trial, task in itertools.product(range(trials), range(tasks)):
        standing = [arm for arm in found.arms if arm not in found.beaten]
        for arm in standing if len(standing) > 1 else ():
            found.add(arm, task, trial + 1, rewards[trial][task][arm])
            used += 1
    return used / (trials * tasks * len(skills)), set(found.beaten)


def test_a_race_saves_trials_and_keeps_the_best_arm():
    shares, beaten = zip(*(race(np.linspace(-1.75, 1.4, 8), seed) for seed in range(700)), strict=True)
    assert np.mean([7 not in each for each in beaten]) >= 0.95
    assert np.mean(shares) <= 0.40


def test_a_race_of_equal_arms_stops_one_at_most_5_percent_of_the_time():
    assert np.mean([bool(race(np.zeros(4), seed, tasks=20)[1]) for seed in range(400)]) <= 0.05


def test_a_race_waits_for_slow_trials():
    found = Race(["a", "b"], ["x"])
    for trial in range(60, 1, -1):
        found.add("a", "x", trial, 1)
        found.add("b", "x", trial, 0)
    found.add("a", "x", 1, 1)
    assert not found.beaten
    found.add("b", "x", 1, None)
    assert list(found.beaten) == ["b"] and found.winner == "a"
    found.add("b", "x", 61, 40)
    assert not found.beaten and "from 0 to 1" in found.void


def test_an_always_valid_interval_holds_at_every_look():
    n, rate = 30, 0.3
    covers = np.zeros((n + 1, n + 1), bool)
    for seen in range(1, n + 1):
        for k in range(seen + 1):
            low, high = always_valid(passes(k, seen))
            covers[seen, k] = low <= rate <= high
    paths = (np.random.default_rng(0).random((5000, n)) < rate).cumsum(axis=1)
    assert 0.95 <= covers[np.arange(1, n + 1), paths].all(axis=1).mean() < 1
