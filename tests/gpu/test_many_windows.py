"""Over 2,000 windows beside threads, graphs and NCCL. Each process takes nearly as many as it may."""

import concurrent.futures
import hashlib
import json
import os
import socket
import time
from pathlib import Path

import msgspec
import pytest
import torch
import torch.distributed as dist

from stepwatch.analysis.analyze import analyze_file
from stepwatch.analysis.readers.window_record import embed_record
from stepwatch.records.job import WindowRecord
from tests.gpu.test_safety import replay_on_a_thread
from tests.support.in_job import Loop, count, in_job
from tests.support.processes import line_of

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WINDOWS, STEPS_A_WINDOW = 170, 11
PROCESSES = {"graph_thread": 3, "prefetching_thread": 3, "compiled_graphs": 2, "nccl": 2}


def train(kind, watched, rank, port):
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.set_float32_matmul_precision("high")
    loop = Loop() if watched else None
    torch.manual_seed(rank)
    model = torch.nn.Sequential(*[torch.nn.Linear(256, 256) for _ in range(4)]).to(DEVICE)
    optimizer, rows = torch.optim.SGD(model.parameters(), 1e-3), torch.randn(64, 256)
    batches, finish = iter(rows.to(DEVICE).clone, None), lambda: None
    if kind == "graph_thread":
        finish = replay_on_a_thread(torch.cuda.CUDAGraph.replay)
    elif kind == "prefetching_thread":
        batches = prefetched(rows)
    elif kind == "compiled_graphs":
        model = torch.compile(model, mode="reduce-overhead")
    else:
        # Each rank claims a host of its own, so that NCCL lets two share a GPU.
        os.environ |= {"NCCL_HOSTID": f"host{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
        backend = "nccl" if DEVICE == "cuda" else "gloo"
        dist.init_process_group(backend, f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
        model, finish = torch.nn.parallel.DistributedDataParallel(model), dist.destroy_process_group

    losses, good = [], 0
    for step in range(10 + WINDOWS * STEPS_A_WINDOW):
        if loop and step >= 10 and (step - 10) % STEPS_A_WINDOW == 0:
            loop.ask(reason="scheduled", operators=step % 8 == 0)
        optimizer.zero_grad()
        loss = model(next(batches)).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach().clone())
        if loop and loop.windows.results:
            message, _, trace = loop.result()
            assert message["outcome"] == "ok", message
            good += count(trace, "kernel" if DEVICE == "cuda" else "cpu_op") > 0
    finish()
    print(good, hashlib.sha256(torch.stack(losses).cpu().numpy()).hexdigest())


def prefetched(rows):
    """A loader's thread pins each batch, and a pool's thread copies it on a stream of its own."""

    options = {"num_workers": 1, "pin_memory": True, "multiprocessing_context": "fork"}
    loader = iter(torch.utils.data.DataLoader(rows.expand(10**6, -1, -1), None, **options))
    pool, stream = concurrent.futures.ThreadPoolExecutor(1), torch.cuda.Stream()

    def fetch():
        with torch.cuda.stream(stream):
            batch = next(loader).cuda(non_blocking=True).mul_(2)
        stream.synchronize()
        batch.record_stream(torch.cuda.default_stream())
        return batch

    following = pool.submit(fetch)
    while True:
        current, following = following, pool.submit(fetch)
        yield current.result()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.timeout(400)
@pytest.mark.parametrize("kind", PROCESSES)
def test_no_death_no_hang_and_the_same_losses(node, kind):
    def start(watched):
        port = free_port()
        ranks = range(2 if kind == "nccl" else 1)
        return [node.run(train, kind, watched, rank, port, agent=watched) for rank in ranks]

    alone, *watched = [start(number > 0) for number in range(1 + PROCESSES[kind])]
    expected = [f"{WINDOWS} {job.finish().split()[-1]}" for job in alone]
    assert [[job.finish().splitlines()[-1] for job in ranks] for ranks in watched] == [expected] * len(
        watched
    )


@in_job(quiet=False)
def test_blame_under_cuda_graphs_is_as_good_in_the_tenth_window_as_in_the_first(loop):
    weight, graph = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16), torch.cuda.CUDAGraph()
    weight @ weight
    with torch.cuda.graph(graph):
        for _ in range(50):
            weight @ weight

    def step():
        graph.replay()
        loop.steps()
        torch.cuda.synchronize()
        time.sleep(0.01)  # the planted line

    found = []
    for _ in range(10):
        for _ in range(20):
            step()
        _, record, trace = loop.window(step, units=8)
        with open("window.json", "wb") as file:
            file.write(embed_record(json.dumps(trace).encode(), msgspec.convert(record, WindowRecord)))
        analysis = analyze_file(Path("window.json"))
        finding = analysis.findings[0]
        found.append((finding.cause, finding.where, analysis.kernel_count, finding.lost_ratio))
    print(found)
    line = line_of(Path(__file__), "# the planted " + "line")
    assert {each[:3] for each in found} == {("host_code", line, found[0][2])}
    assert abs(found[-1][3] - found[0][3]) < 0.05
