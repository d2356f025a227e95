import numpy as np
import pytest
from pytest import approx

from simkit import InputError
from simkit.whatif.statistics import Estimate, estimate, nearest_rank, t_quantile
from simkit.whatif.streams import Streams
from simkit.whatif.workloads.generate import generate
from simkit.whatif.workloads.jobs import Jobs
from simkit.whatif.workloads.reshape import reshape
from simkit.whatif.workloads.spec import Workload

DAY_S = 86_400


def drawn(**keys):
    defaults = {"arrivals_per_hour": 100, "mean_duration_s": 60, "days": 28}
    jobs = generate(Workload(**defaults | keys), None, Streams(1, 0))
    assert (np.diff(jobs.arrival_s) >= 0).all() and jobs.arrival_s[0] >= -jobs.warmup_s
    return jobs.taken(jobs.arrival_s >= 0)


def variation(values):
    return values.std() / values.mean()


def reshaped(days=21, **keys):
    """Each day has ten jobs at noon, whose duration is the day's number."""
    day_of = np.append(np.repeat(np.arange(days), 10), days)
    arrival_s = day_of * DAY_S + np.append(np.tile(np.arange(10) * 60.0, days), 0)
    jobs = Jobs(arrival_s, day_of * 1.0, np.ones(len(day_of), int))
    length = {"days": keys.pop("length")} if "length" in keys else {}
    return reshape(jobs, Workload(trace="t.csv", **keys, **length), Streams(1, 0))


@pytest.mark.parametrize("pattern", ["poisson", "bursty", "daily"])
def test_every_pattern_has_the_rate_asked_for(pattern):
    jobs = drawn(pattern=pattern)
    assert len(jobs) == approx(100 * 24 * 28, rel=0.05)
    assert (variation(np.diff(jobs.arrival_s)) < 1.05) == (pattern == "poisson")


def test_a_daily_cycle_follows_its_hours_and_weekends():
    times_s = drawn(hourly=[0] * 9 + [1] * 8 + [0] * 7, weekend_share=0.25).arrival_s
    assert set(times_s % DAY_S // 3600) == set(range(9, 17))
    assert np.mean(times_s // DAY_S % 7 >= 5) == approx(0.5 / 5.5, abs=0.01)


@pytest.mark.parametrize(
    ("keys", "spread"),
    [
        ({}, 1),
        ({"distribution": "lognormal", "duration_cv": 0.5}, 0.5),
        ({"distribution": "constant"}, 0),
        ({"mean_duration_s": None, "durations_s": [30, 90]}, 0.5),
    ],
)
def test_durations_have_their_mean_and_spread(keys, spread):
    durations_s = drawn(**keys).duration_s
    assert (durations_s.mean(), variation(durations_s)) == approx((60, spread), rel=0.02)


def test_changing_one_stream_leaves_the_others_alone():
    plain, mixed = drawn(), drawn(gpu_mix={1: 3, 8: 1}, duration_cv=2, warmup_s=0)
    assert (plain.arrival_s == mixed.arrival_s).all()
    assert np.mean(mixed.gpus == 8) == approx(0.25, abs=0.01)


def test_growth_keeps_every_job_and_adds_others_at_the_same_hours():
    plain, grown = reshaped(), reshaped(scale=2.5)
    assert len(grown) == approx(2.5 * len(plain), rel=0.06)
    assert set(plain.arrival_s) < set(reshaped(scale=1.5).arrival_s) < set(grown.arrival_s)
    assert (abs(grown.arrival_s - grown.duration_s * DAY_S) < 3600).all()


def test_resampling_draws_whole_days_and_keeps_weekdays():
    jobs = reshaped(resample="day", length=70)
    assert len(jobs) == 700 and len(set(jobs.duration_s)) > 15
    assert (jobs.arrival_s // DAY_S % 7 == jobs.duration_s % 7).all()
    weeks = reshaped(resample="week", length=70).duration_s.reshape(10, 70)
    assert (np.ptp(weeks, axis=1) == 6).all()
    with pytest.raises(InputError, match="at least two weeks"):
        reshaped(days=10, resample="week")


@pytest.mark.parametrize(("degrees", "t"), [(1, 12.7062), (2, 4.3027), (9, 2.2622), (500, 1.9647)])
def test_students_t(degrees, t):
    assert t_quantile(degrees) == approx(t, abs=1e-4)


def test_intervals_and_ranks():
    assert estimate([0.1] * 7) == Estimate(0.1)
    assert estimate([float("nan")]) == Estimate(None)
    assert estimate([1, 2, 3], least=0) == Estimate(2, 0, approx(2 + 4.3027 / 3**0.5, abs=1e-4))
    assert nearest_rank(np.arange(20.0, 0, -1), [0, 50, 95, 96]).tolist() == [1, 10, 19, 20]
