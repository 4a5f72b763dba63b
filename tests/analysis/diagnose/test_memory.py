import random

import pytest

from stepwatch.analysis.diagnose.memory import memory_outlook
from stepwatch.records.job import MemoryPoint

MIB = 1024**2


def history(allocated_mib, count=360):
    """A reading every 10 s, with the peak 1,000 MiB above what is held between steps."""
    points, peak = [], 0
    for index in range(count):
        allocated = int(allocated_mib(index) * MIB)
        peak = max(peak, allocated + 1000 * MIB)
        points.append(MemoryPoint(10.0 * index, allocated, peak * 5 // 4, peak))
    return points


def test_a_leak_gives_its_rate_and_the_time_left():
    outlook = memory_outlook(history(lambda index: 4000 + 10 * index), 10_000 * MIB)
    assert outlook.growth_bytes_per_second == pytest.approx(MIB)
    assert outlook.seconds_to_full == pytest.approx(10_000 - 4000 - 3590 - 1000)
    assert outlook.fragmentation_ratio == pytest.approx(0.2)


def test_a_leak_shows_under_readings_taken_anywhere_in_the_step():
    rng = random.Random(3)
    outlook = memory_outlook(history(lambda index: 4000 + 10 * index + rng.uniform(0, 3000)), None)
    assert outlook.growth_bytes_per_second == pytest.approx(MIB, rel=0.15)
    assert outlook.seconds_to_full is None


@pytest.mark.parametrize(
    "allocated_mib",
    [
        pytest.param(lambda index: 4000, id="flat"),
        pytest.param(lambda index: 1000 + 20 * min(index, 150), id="warm-up"),
        pytest.param(lambda index: 1000 + 20 * min(index, 290), id="long warm-up"),
        pytest.param(lambda index: 4000 + 30 * (index % 25), id="short sawtooth"),
        pytest.param(lambda index: 4000 + 30 * (index % 130), id="long sawtooth"),
        pytest.param(lambda index: 4000 + 30 * ((index + 300) % 330), id="sawtooth that fell early"),
        pytest.param(lambda index: 4000 + 30 * (index % 350), id="sawtooth that has just fallen"),
        pytest.param(lambda index: 4000 + 2000 * (index > 200), id="one jump"),
        pytest.param(lambda index: 4000 + index / 1000, id="negligible"),
    ],
)
def test_what_is_not_steady_growth(allocated_mib):
    outlook = memory_outlook(history(allocated_mib), 80_000 * MIB)
    assert (outlook.growth_bytes_per_second, outlook.seconds_to_full) == (None, None)


def test_a_short_history_gives_no_forecast():
    assert memory_outlook([], None) is None
    assert memory_outlook(history(lambda index: 100 * index, count=5), None).growth_bytes_per_second is None
