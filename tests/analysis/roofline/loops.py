"""Simulated loops whose operators have shapes."""

from contextlib import contextmanager

from tests.analysis.simulation import ADD, TRAINER

SIZE = 4096
PRODUCT_FLOPS = 2 * SIZE**3
PRODUCTS = 20


@contextmanager
def operator(job, name, *shapes, element="c10::BFloat16"):
    start = job.now
    yield
    arguments = {"Input Dims": shapes, "Input type": [element] * len(shapes)}
    event = {"ph": "X", "cat": "cpu_op", "name": name, "pid": TRAINER, "tid": TRAINER, "args": arguments}
    job.events.append({**event, "ts": start, "dur": job.now - start})


def products_and_additions(job):
    """Each product takes 250 µs, and each addition 50."""
    for _ in range(PRODUCTS):
        with operator(job, "aten::mm", [SIZE, SIZE], [SIZE, SIZE]):
            job.launch(250, 10)
        with operator(job, "aten::add", [SIZE, SIZE], [SIZE, SIZE]):
            job.launch(50, 10, name=ADD)
    job.micro_batches += 1
