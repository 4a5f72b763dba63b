"""`stepwatch install-agent`."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from stepwatch.cli.errors import UserError
from stepwatch.cli.run import BOOT_FOLDER
from stepwatch.files import write_atomically

PTH_NAME = "stepwatch-agent"
_MARK = b"Stepwatch's agent"
# A .pth file can run one line, which must begin with `import`.
_PTH_LINE = (
    "import os, importlib.machinery as m; p = {boot!a}; os.path.exists(p) and "
    "exec(m.SourceFileLoader('boot', p).get_code('boot'), {{'__file__': p, '__name__': 'boot'}})\n"
)


def command(
    folder: Annotated[Path | None, typer.Argument(help="A folder to put on jobs' PYTHONPATH.")] = None,
    pth: Annotated[bool, typer.Option("--pth", help="Put it into a Python environment instead.")] = False,
    python: Annotated[str | None, typer.Option(help="That environment's Python. Default: this one.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take the agent out again.")] = False,
) -> None:
    """Give jobs the agent without `stepwatch run`. They need nothing else installed."""
    if (folder is not None) == (pth or python is not None):
        raise UserError("name a FOLDER for PYTHONPATH, or use --pth for a Python environment")
    try:
        if folder is not None:
            _change_folder(folder.absolute(), remove)
        else:
            _change_environment(_site_packages(python or sys.executable), remove)
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from None


def _change_folder(folder: Path, remove: bool) -> None:
    boot = folder / "sitecustomize.py"
    if boot.exists() and _MARK not in boot.read_bytes():
        raise UserError(f"{boot} is not Stepwatch's; choose another folder, and both will run")
    if not remove:
        _write_agent(folder)
        print(f'export PYTHONPATH="{folder}${{PYTHONPATH:+:$PYTHONPATH}}"')
    elif boot.exists():
        boot.unlink()
        shutil.rmtree(folder / "lib" / "stepwatch")
        print(f"Removed the agent from {folder}")
    else:
        raise UserError(f"{folder}: there is no agent in it")


def _change_environment(site_packages: Path, remove: bool) -> None:
    folder, pth = site_packages / PTH_NAME, site_packages / f"{PTH_NAME}.pth"
    if remove:
        pth.unlink()
        shutil.rmtree(folder)
        print(f"Removed {pth}")
    else:
        _write_agent(folder)
        _write(pth, _PTH_LINE.format(boot=str(folder / "sitecustomize.py")).encode())
        print(f"Wrote {pth}: every Python process of that environment now has the agent.")


def _site_packages(python: str) -> Path:
    question = (
        "import sys, sysconfig; assert sys.version_info >= (3, 10); print(sysconfig.get_path('purelib'))"
    )
    answer = subprocess.run([python, "-c", question], capture_output=True, text=True)
    if answer.returncode or not answer.stdout.strip():
        raise UserError(f"{python}: not Python 3.10 or later")
    return Path(answer.stdout.splitlines()[-1])


def _write_agent(folder: Path) -> None:
    """File by file, so that a mount of the folder and the jobs that use it survive an upgrade."""
    package = BOOT_FOLDER.parents[1]
    for source in (*sorted(package.glob("agent/**/*.py")), package / "protocol.py", package / "__init__.py"):
        _write(folder / "lib" / "stepwatch" / source.relative_to(package), source.read_bytes())
    _write(folder / "sitecustomize.py", (BOOT_FOLDER / "sitecustomize.py").read_bytes())


def _write(path: Path, content: bytes) -> None:
    # Whatever the umask, every user's jobs must be able to read it.
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir()
            folder.chmod(0o755)
    write_atomically(path, content)
