"""`stepwatch profile --pid`."""

import msgspec
import psutil

from stepwatch.cli.errors import UserError
from stepwatch.cli.lines import print_wall
from stepwatch.cli.render import print_json, print_verdict
from stepwatch.daemon.outside.profile import profile
from stepwatch.daemon.outside.spy import Unreadable
from stepwatch.exporters.status import wall_document


def profile_process(pid: int, seconds: float, *, as_json: bool) -> None:
    try:
        process = psutil.Process(pid)
        started_at = process.create_time()
        device, verdict, wall = profile(process, seconds)
    except psutil.NoSuchProcess:
        raise UserError(f"there is no process {pid}") from None
    except Unreadable as error:
        raise UserError(str(error), status=1 if error.is_python else 2) from None
    document = {"schema": 1, "pid": pid, "device_uuid": device and device.uuid, "steps": 0}
    document |= msgspec.structs.asdict(verdict) | wall_document(wall)
    if as_json:
        print_json(document)
    else:
        place = f"{device.kind.upper()} {device.index}: {device.model}" if device else "the CPU"
        print_verdict(verdict, f"Process {pid}, on {place}, sampled from outside.")
        print_wall(msgspec.to_builtins(document), started_at)
