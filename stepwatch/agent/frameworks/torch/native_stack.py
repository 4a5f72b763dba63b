"""Tells whether Python code has been called from inside torch's C++ library, which no Python frame shows."""

import ctypes

MAX_DEPTH = 4096


class _Symbol(ctypes.Structure):
    """`Dl_info`."""

    _fields_ = (("library", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


_libc = ctypes.CDLL(None)


def inside_torch() -> bool:
    """As in a backward pass, a custom operator, or the profiler's own questions to a tensor subclass."""
    addresses, symbol = (ctypes.c_void_p * MAX_DEPTH)(), _Symbol()
    for address in set(addresses[: _libc.backtrace(addresses, MAX_DEPTH)]):
        if _libc.dladdr(ctypes.c_void_p(address), ctypes.byref(symbol)) and b"libtorch_cpu" in symbol.library:
            return True
    return False
