"""The program that holds a driver: `python -m stepwatch.daemon.devices.child SOURCE INTERVAL`."""

import sys

from stepwatch.daemon.lean_imports import import_without, import_without_optional


def main(source: str, interval: str) -> None:
    import_without_optional("msgspec", "typing_extensions")  # only for decoding, and it brings in inspect
    if source == "nvml":
        import_without("pynvml", "ctypes.util")  # never called, and it brings in subprocess
    from stepwatch.daemon.devices.child_loop import hold_driver

    hold_driver(source, float(interval))


if __name__ == "__main__":
    main(*sys.argv[1:])
