import pytest

from stepwatch.config.files import SettingsError
from stepwatch.daemon.settings import FIELDS, flag_of, load
from tests.support.tools import ROOT


def config(tmp_path, content):
    path = tmp_path / "stepwatch.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_defaults():
    settings = load({}, {})
    assert settings.listen == ("127.0.0.1", 10147)
    assert (settings.sample_interval, settings.window_interval, settings.overhead_budget) == (1, 600, 0.001)


def test_flags_win_over_variables_which_win_over_the_file(tmp_path):
    path = config(tmp_path, 'sample-interval = "5s"\nwindow_interval = 60\nstall_after = "1h30m"')
    environment = {
        "STEPWATCH_CONFIG": str(path),
        "STEPWATCH_WINDOW_INTERVAL": "2m",
        "STEPWATCH_STALL_AFTER": "1m",
    }
    settings = load({"stall_after": "9s"}, environment)
    assert (settings.sample_interval, settings.window_interval, settings.stall_after) == (5, 120, 9)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("overhead_budget", "0.5%", 0.005),
        ("stall_after", "1h 30m", 5400),
        ("trace_quota", "1.5 GB", 1_500_000_000),
        ("trace_quota", "2Gi", 2 << 30),
        ("timers_only", "Yes", True),
        ("listen", ":9", ("0.0.0.0", 9)),
        ("listen", "[::1]:9", ("::1", 9)),
    ],
)
def test_values(name, text, value):
    assert getattr(load({name: text}, {}), name) == value


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    path = config(tmp_path, "# café\r\ntimers_only = true\r\n".encode(encoding))
    assert load({}, {}, path).timers_only


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('windw_interval = "1m"', ["windw_interval", "the nearest is window_interval"]),
        ("[serve]\ntimers_only = true", ["[serve]", "top level"]),
        ("window_interval = 10m", ["line 1", "window_interval = 10m"]),
        ('window_interval = "soon"', ["window_interval", "'soon'", "such as"]),
        ("window_interval = nan", ["window_interval", "such as"]),
        ("window_interval = true", ["window_interval", "such as"]),
        ("overhead_budget = 5", ["overhead_budget", "up to 1"]),
        ('sample_interval = "0s"', ["sample_interval", "from 50ms"]),
        ('listen = "localhost"', ["listen", "127.0.0.1:10147"]),
        ("state_dir = 5", ["state_dir", "path"]),
        ("top_kernels = 1\ntop-kernels = 2", ["top_kernels is set twice"]),
    ],
)
def test_a_bad_file_is_named_with_its_key_and_what_would_be_right(tmp_path, content, words):
    with pytest.raises(SettingsError) as raised:
        load({}, {}, config(tmp_path, content))
    assert all(word in str(raised.value) for word in ["stepwatch.toml", *words]), raised.value


def test_variables_of_kubernetes_and_of_the_agent_are_not_typos():
    environment = {
        "STEPWATCH_PORT": "tcp://10.0.0.1:10147",
        "STEPWATCH_PORT_10147_TCP_ADDR": "10.0.0.1",
        "STEPWATCH_SERVICE_HOST": "10.0.0.1",
        "STEPWATCH_NAME": "job",
    }
    assert load({}, environment) == load({}, {})
    with pytest.raises(SettingsError, match="unknown variable STEPWATCH_PORT"):
        load({}, {"STEPWATCH_PORT": "9000"})


@pytest.mark.parametrize(
    ("arguments", "environment", "line"),
    [
        (["--windw-interval=1m"], {}, "unknown option --windw-interval; the nearest is --window-interval"),
        ([], {"STEPWATCH_LISTN": ":1"}, "unknown variable STEPWATCH_LISTN; the nearest is STEPWATCH_LISTEN"),
        (
            ["--max-workloads", "0"],
            {},
            "--max-workloads is '0', but it must be a whole number from 1 to 4096",
        ),
        (
            ["--timers-only", "true"],
            {},
            "unexpected true; a switch such as --timers-only takes no value, "
            "and a file of settings follows --config",
        ),
        (["--config", "absent.toml"], {}, "absent.toml: No such file or directory"),
    ],
)
def test_serve_stops_with_one_line(node, arguments, environment, line):
    result = node.command("serve", "--listen=127.0.0.1:0", "--state-dir=state", *arguments, env=environment)
    assert (result.returncode, result.stderr) == (2, f"stepwatch: {line}\n")


def test_every_setting_is_documented():
    manual = (ROOT / "docs" / "daemon.md").read_text()
    assert [flag_of(name) for name in FIELDS if f"`{name}`" not in manual] == []
