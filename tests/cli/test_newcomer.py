"""The help, the manual's links, and what the commands say to a newcomer's mistakes."""

import re
import sys

import pytest

from stepwatch import protocol
from stepwatch.cli import client
from stepwatch.cli.demo import as_typed
from stepwatch.cli.errors import UserError
from tests.support.tools import ROOT


def help_of(node, *command):
    result = node.command(*command, "-h")
    assert result.returncode == 0, result.stderr
    return " ".join(result.stdout.split())


def test_the_list_of_commands_has_whole_sentences(node):
    text = help_of(node)
    assert "run Run a command with the agent in every Python process that it starts. status" in text
    assert "--version" in text and "STEPWATCH_SOCKET" in text


def test_a_setting_with_no_default_says_so(node):
    assert "which device. Default: none --container-log-dir" in help_of(node, "serve")


@pytest.mark.parametrize(("program", "status"), [("train.py", 127), ("./train.py", 126)])
def test_run_says_that_a_script_needs_its_python(node, program, status):
    node.script("", "train.py")
    result = node.command("run", program)
    assert result.returncode == status
    assert result.stderr.endswith(f"; try `stepwatch run -- python {program}`\n")


def test_a_daemon_that_is_not_in_the_usual_places_may_be_elsewhere(monkeypatch):
    monkeypatch.delenv("STEPWATCH_SOCKET", raising=False)
    monkeypatch.setattr(protocol, "connect", lambda timeout: None)
    with pytest.raises(UserError, match=r"or name its socket in STEPWATCH_SOCKET$"):
        client.ask({"type": "status"})


def test_the_demo_names_a_command_that_another_shell_finds(tmp_path, monkeypatch):
    program = tmp_path / "my env" / "stepwatch"
    program.parent.mkdir()
    program.touch(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert as_typed("my env/stepwatch") == f"'{program}'"
    assert as_typed("stepwatch/__main__.py") == f"{sys.executable} -m stepwatch"
    monkeypatch.setenv("PATH", str(program.parent))
    assert as_typed(str(program)) == "stepwatch"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_of_the_manual_leads_somewhere_and_the_readme_lists_every_page():
    readme, pages = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))
    for page in (readme, *pages):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            assert not anchor or anchor in anchors(target), (page.name, name, anchor)
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text()] == []
