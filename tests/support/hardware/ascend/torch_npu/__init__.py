"""What the agent touches of torch_npu, over the CANN double."""

import ctypes
import sys

cann = ctypes.CDLL("libascendcl.so")
cann.aclprofCreateConfig.restype = ctypes.c_void_p


class _OnDevice:
    def __matmul__(self, other):
        cann.runKernel(b"MatMulV3", 200)


class npu:
    is_initialized = staticmethod(lambda: True)
    current_device = staticmethod(lambda: 0)
    synchronize = staticmethod(lambda device=None: None)
    memory_reserved = staticmethod(lambda device=None: 4096)

    @staticmethod
    def memory_stats_as_nested_dict(device=None):
        return {
            "allocated_bytes": {"all": {"current": 1024, "peak": 2048}},
            "reserved_bytes": {"all": {"current": 4096, "peak": 4096}},
            "num_alloc_retries": 0,
            "num_ooms": 0,
        }


if torch := sys.modules.get("torch"):  # slow to import, and the parser has no use for it
    torch.Tensor.npu = lambda tensor: _OnDevice()

from torch_npu import profiler  # noqa: E402, F401
