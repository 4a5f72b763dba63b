"""What fuzzing has found in stored peaks."""

import pytest

from stepwatch.analysis.roofline.estimate import estimate
from stepwatch.daemon.store.peaks import StoredPeaks, save_peaks
from stepwatch.records.peaks import Peaks, Rate


def calibrated(rate):
    return Peaks(uuid="GPU-0", device_name="NVIDIA H200", measured_at=0, tool="", calibration={"bf16": rate})


@pytest.mark.parametrize("rate", [Rate(1e-300), Rate(1e308), Rate(1e12, (10**400,)), Rate(1e12, (), 1e308)])
def test_a_file_with_an_impossible_figure_is_ignored(tmp_path, caplog, rate):
    save_peaks(calibrated(rate), tmp_path)
    assert StoredPeaks(tmp_path).by_uuid() == {}
    assert "run stepwatch peak again" in caplog.text


def test_a_clock_that_stands_still_calibrates_nothing():
    peaks = calibrated(Rate(6e14, clock_hertz=1e-300, tensor_active=0.9))
    assert estimate(0.5, 1.7e9, "NVIDIA H200", peaks).source == "data_sheet"
