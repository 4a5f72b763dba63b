"""Simulated loops. What is planted is at line 20."""

from tests.analysis.simulation import ADD, ALL_REDUCE, FP32_GEMM


def healthy(job):
    job.model()


def logs_its_loss(job):
    job.model()
    job.item(20)


def hidden_loader(job):
    job.wait("input", 12_000, 20)
    job.model()


def graphed(job):
    job.graph(100, 10, count=200)


def slow_loader(job):
    job.wait("input", 60_000, 20)
    job.model()


def busy_python(job):
    job.synchronize(19)
    job.python(30_000, 20)
    job.model()


def tiny_kernels(job):
    job.model(kernel=3, count=200)


def reads_every_gradient(job):
    job.model(kernel=8, count=150)
    for _ in range(200):
        job.item(20)


def drains_then_trickles(job):
    """Without the read, the small kernels would be launched while the large ones run."""
    job.model()
    job.item(20)
    job.launch(2, 21, count=700, name=ADD)


def uploads(job):
    job.upload(30_000, 20)
    job.model()


def empties_the_cache(job):
    job.call("cudaMalloc", 15_000, 10)
    job.model()
    job.synchronize(20)
    job.call("cudaFree", 6_000, 20)


def collects(job):
    job.model()
    job.wait("gc", 50_000, 20)


def saves(job):
    job.model()
    job.wait("checkpoint", 50_000, 20)


def recompiles(job):
    job.wait("compile", 90_000, 20)
    job.model()


def exposed_all_reduce(job):
    job.model()
    job.launch(15_000, 20, name=ALL_REDUCE, host=4000)


def fp32(job):
    job.model(name=FP32_GEMM, host=150)


def streams_memory(job):
    job.model(name=ADD, host=150)


def cpu_healthy(job):
    job.operator(300, 10, count=60, glue=60)
    job.micro_batches += 1


def cpu_busy_python(job):
    job.python(30_000, 20)
    cpu_healthy(job)


def cpu_slow_loader(job):
    start = job.now
    with job.range("input"):
        job.operator(1000, 20, count=30, name="aten::stack")
    job.timed.setdefault("input", []).append((job.now - start, 20))
    cpu_healthy(job)


HEALTHY = (healthy, logs_its_loss, hidden_loader, graphed)
PLANTED = (
    (slow_loader, "input", 20),
    (busy_python, "host_code", 20),
    (tiny_kernels, "launch", None),
    (reads_every_gradient, "sync", 20),
    (drains_then_trickles, "sync", 20),
    (uploads, "transfer", 20),
    (empties_the_cache, "allocator", 20),
    (collects, "gc", 20),
    (saves, "checkpoint", 20),
    (recompiles, "compile", 20),
    (exposed_all_reduce, "communication", 20),
    (fp32, "precision", 10),
    (streams_memory, "memory_bound", 10),
)
