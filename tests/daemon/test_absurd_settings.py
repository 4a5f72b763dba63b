"""What fuzzing and re-saved files have found in settings."""

import pytest

from stepwatch.config.files import SettingsError
from stepwatch.daemon.settings import load
from stepwatch.dashboards import settings as monitoring


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        (tmp_path / "a.toml").write_text(text, encoding="utf-8")
        return tmp_path / "a.toml"

    return saved


REFUSED = {
    'trace_quota = "19007199254740992 GB"': "it must be at most 1000000TB",
    f'analysis_memory = "{"9" * 308}TB"': "it must be at most 1000000TB",
    f"top_kernels = 0x{'f' * 5000}": "top_kernels is too large to be a setting",
    f'keep_ended = "30{"s" * 5000}"': "keep_ended is '30s.*it must be a duration",
    '"a\\u001b\\nb" = 1': r"unknown key a\?\?b; the nearest",
    '"a".' * 3000 + "b = 0": "a line has over 10,000 characters",
    'dcgm_hostname_label = "HOSTNAME"': "it must be Hostname or hostname",
}


@pytest.mark.parametrize("text", REFUSED, ids=lambda text: text[:30])
def test_a_refusal_is_one_short_line(saved, text):
    with pytest.raises(SettingsError, match=REFUSED[text]) as raised:
        load({}, {}, saved(text))
    assert len(str(raised.value)) < 1000


def test_a_long_variable():
    with pytest.raises(SettingsError, match="unknown variable STEPWATCH_PORT_1_"):
        load({}, {"STEPWATCH" + "_PORT_1_" * 100_000 + "!": "1"})


def test_a_pattern_that_is_nested_too_deeply(saved):
    with pytest.raises(SettingsError, match="ignore_owners is nested too deeply"):
        monitoring.load(saved(f'ignore_owners = "{"(" * 5000}"'))


def test_dots_in_texts_and_comments_are_no_keys(saved):
    pattern = "|".join(f"job{number}.*" for number in range(200))
    loaded = monitoring.load(saved(f"ignore_workloads = '{pattern}'  # {'.' * 200}"))
    assert loaded.ignore_workloads == pattern


def test_text_from_a_web_page(saved):
    loaded = load({}, {}, saved('top_kernels\u00a0=\u00a03\nslurm_gpu_numbering = "MINOR"'))
    assert (loaded.top_kernels, loaded.slurm_gpu_numbering) == (3, "minor")
    assert load({}, {}, saved('state_dir = "/a\u00a0b"')).state_dir.name == "a\u00a0b"
