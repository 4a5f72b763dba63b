"""Where a card's idle time is placed. As on an H100, its mean lags and its samples do not."""

import pytest

from stepwatch.analysis.wall.activity import Activity
from stepwatch.records.devices import Device

GAP = 3.9, 5.35
LAG = 0.18


def busy(start, end):
    return 1 - max(0, min(end, GAP[1]) - max(start, GAP[0])) / (end - start)


def reading(now, fine):
    mean = busy(now - 1 - LAG, now - LAG)

    def samples(spacing):
        ages = [0.01 + spacing * back for back in range(round(1.6 / spacing))] if 0.02 < mean < 0.98 else []
        return [(age, busy(now - age - spacing, now - age)) for age in ages if fine]

    watts = tuple((age, 120 + 580 * ratio) for age, ratio in samples(0.02))
    return Device(
        "GPU-1",
        "gpu",
        "nvidia",
        "H100",
        0,
        utilization=mean,
        utilization_samples=tuple(samples(0.2)),
        power_samples=watts,
    )


@pytest.mark.parametrize(("fine", "inside"), [(True, 0.97), (False, 0.7)])
def test_a_gap_is_idle_where_it_was(fine, inside):
    activity = Activity()
    for now in range(10):
        activity.add(reading(now, fine), now)

    assert activity.between(0, 9) == pytest.approx((9, GAP[1] - GAP[0]), abs=0.02)
    assert activity.between(*GAP)[1] > inside * (GAP[1] - GAP[0])
