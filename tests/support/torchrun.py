from tests.support.servers.prometheus import free_address


def two_ranks():
    """Python's arguments that start a script as two ranks, which meet on loopback."""
    host, port = free_address().split(":")
    return (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        f"--master-addr={host}",
        f"--master-port={port}",
    )
