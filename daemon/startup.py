"""Loads and runs the daemon, in as little memory as its libraries allow."""

import gc
import logging
import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from stepwatch.daemon import settings
from stepwatch.daemon.lean_imports import import_without, import_without_optional


def run(flags: Mapping[str, object], config: Path | None) -> None:
    """`flags` has only the settings that were given. Raises as `Daemon.run` does."""
    import asyncio

    from stepwatch.daemon.service import Daemon

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    gc.freeze()  # modules last, so no collection need walk through them
    asyncio.run(Daemon(lambda: settings.load(flags, os.environ, config)).run())


def import_libraries() -> None:
    """The daemon speaks no TLS, serves HTTP itself, and runs its jobs on its own loop, by UTC."""
    import_without_optional("asyncio", "ssl")
    import_without_optional("shutil", "bz2", "lzma")
    if find_spec("_sha2") or find_spec("_sha256"):  # a FIPS build has no hashes but OpenSSL's
        import_without_optional("hmac", "_hashlib")
    import_without(
        "prometheus_client",
        *("ssl", "http.server", "socketserver", "urllib.error", "urllib.request", "wsgiref.simple_server"),
    )
    import_without(
        "apscheduler.schedulers.asyncio",
        *("importlib.metadata", "multiprocessing", "concurrent.futures.process", "tzlocal", "zoneinfo"),
        answers={"version": lambda _: "3", "entry_points": lambda group: ()},
    )
