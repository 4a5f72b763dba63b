import ctypes
import os
import time
from types import SimpleNamespace

from torch_npu import cann

_paths = SimpleNamespace(_dir_path=None, is_prof_inited=False)


def ProfPathCreator():
    """The output folder is one for the whole process."""
    return _paths


class _ProfInterface:
    def init_trace(self):
        self.path = os.path.join(_paths._dir_path, f"host_{os.getpid()}_{time.time_ns()}_ascend_pt").encode()
        os.makedirs(self.path)
        if cann.aclprofInit(self.path, ctypes.c_size_t(len(self.path))):
            os.rmdir(self.path)
            raise RuntimeError("init failed")
        _paths.is_prof_inited = True

    def start_trace(self, metric):
        device = (ctypes.c_uint32 * 1)(0)
        self.config = ctypes.c_void_p(cann.aclprofCreateConfig(device, 1, metric, None, ctypes.c_uint64(6)))
        cann.aclprofStart(self.config)

    def finalize_trace(self):
        cann.aclprofStop(self.config)
        cann.aclprofDestroyConfig(self.config)
        cann.aclprofFinalize()
        _paths.is_prof_inited = False
