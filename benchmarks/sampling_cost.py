"""Whether sampling slows the device itself.

One process multiplies bf16 matrices at the power cap, where any extra draw costs speed. Beside it,
in turns: nothing, the daemon's sampler once a second, and nothing again as the control.
"""

import contextlib
import statistics
import threading
import time

import torch

from stepwatch.daemon.devices.sampler import Sampler

ROUNDS, SETTLE_SECONDS, MEASURED_SECONDS = 4, 0.6, 2.0
KINDS = ("reference", "sampling", "control")


@contextlib.contextmanager
def sampling():
    stopped = threading.Event()
    with contextlib.closing(Sampler(interval=1.0)) as sampler:

        def sample():
            while not stopped.wait(1.0):
                sampler.sample()

        assert sampler.sample().devices[0].kind == "gpu"
        thread = threading.Thread(target=sample)
        thread.start()
        yield
        stopped.set()
        thread.join()


def products_a_second(matrix, seconds):
    torch.cuda.synchronize()
    started, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        for _ in range(50):
            matrix @ matrix
        torch.cuda.synchronize()
        count += 50
    return count / elapsed


def measure(kind, matrix):
    # The device stays loaded while the sampler starts, so that it does not cool.
    for _ in range(300):
        matrix @ matrix
    with sampling() if kind == "sampling" else contextlib.nullcontext():
        products_a_second(matrix, SETTLE_SECONDS)
        return products_a_second(matrix, MEASURED_SECONDS)


def main():
    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    products_a_second(matrix, 4)
    rounds = [{kind: measure(kind, matrix) for kind in KINDS[:: (-1) ** number]} for number in range(ROUNDS)]
    for kind in KINDS[1:]:
        slowdowns = [each["reference"] / each[kind] - 1 for each in rounds]
        spread = f"{min(slowdowns):+.2%} to {max(slowdowns):+.2%}"
        print(f"{kind}: {statistics.mean(slowdowns):+.2%} slower ({spread})")


if __name__ == "__main__":
    main()
