"""The threads behind `asyncio.to_thread`."""

import threading
from concurrent.futures import ThreadPoolExecutor

# One for each thing that can block for long: devices, a pause, the host, grants, and two for the store.
WORKERS = 6


def start_workers() -> ThreadPoolExecutor:
    """All at once. asyncio's own pool adds a thread at each busy moment, up to 32, and keeps it."""
    pool, all_started = ThreadPoolExecutor(WORKERS, "worker"), threading.Event()
    try:
        for _ in range(WORKERS):
            pool.submit(all_started.wait)
    finally:
        all_started.set()
    return pool
