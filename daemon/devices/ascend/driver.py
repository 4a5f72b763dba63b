"""Whether a machine has Huawei's driver, told without loading it."""

import os

LIBRARY = "libdcmi.so"
_USUAL_FOLDERS = ("/usr/local/dcmi", "/usr/local/Ascend/driver/lib64/driver")
_CONTROL_DEVICE = "/dev/davinci_manager"


def library_paths() -> list[str]:
    folders = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)), *_USUAL_FOLDERS]
    return [path for folder in folders if os.path.isfile(path := os.path.join(folder, LIBRARY))]


def has_device_files() -> bool:
    return os.path.exists(_CONTROL_DEVICE)


def is_installed() -> bool:
    return has_device_files() or bool(library_paths())
