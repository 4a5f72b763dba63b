"""What torch knows about the job: its device, its loader, its allocator. Nothing here starts CUDA."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from stepwatch.agent import ascend_options, ascend_runtime, private
from stepwatch.agent.errors import ask, from_signal_handler, ignoring
from stepwatch.agent.gpu_room import GpuRoom
from stepwatch.agent.graphs import GraphGate
from stepwatch.agent.identity import digest, rank_and_world_size, run_id
from stepwatch.agent.wire import Message


class Job:
    def __init__(self) -> None:
        self.cuda_device: int | None = None
        self.npu_device: int | None = None
        self.compiled = False
        self.cuda_graphs = False
        self.graphs = GraphGate()
        self.on_main_thread = True
        self.missing_hooks: list[str] = []  # of those that guard windows
        self.launch_ratio: float | None = None  # what a launch costs now, against before the first window
        self.for_child: list[Callable[[], object]] = []
        self._stop_recording: Callable[[], object] | None = None
        self.other_device: str | None = None  # "npu", or one that has no windows, such as "mps"
        self.gpu_room = GpuRoom()
        self._device_uuid: str | None = None
        self._device_name: str | None = None
        self._peer_group: str | None = None
        self._loaders: dict[int, Message] = {}
        self._training_loader: Message = {}

    def record_in_children(self, allowed: bool) -> None:
        """A child that is forked inside a window would otherwise record for the rest of its life."""
        if self._stop_recording in self.for_child:
            self.for_child.remove(self._stop_recording)
        if not allowed and (record := private.RECORD_OPERATORS.find()) is not None:
            self._stop_recording = partial(record, False)
            self.for_child.append(self._stop_recording)

    def find_device(self, optimizer: Any) -> None:
        """Call on the training thread: the current CUDA device is a thread's own."""
        device = ask(lambda: parameters_of(optimizer)[0].device)
        if self.npu_device is None:
            self.npu_device = _find_npu(device)
        if self.npu_device is not None:
            self.other_device = "npu"
            return
        if (torch := sys.modules.get("torch")) is None:
            return
        if device is not None and device.type not in ("cpu", "cuda", "meta"):
            self.other_device = device.type
        elif torch.cuda.is_initialized():
            index = device.index if device is not None and device.type == "cuda" else None
            if index is None:
                # Asking for a device's name initialises CUDA too, in a job that never uses it.
                index = torch.cuda.current_device()
                if (stats := _cuda_memory_stats(index)) and not stats["reserved_bytes"]["all"]["current"]:
                    return
            properties = torch.cuda.get_device_properties(index)
            self._device_name = properties.name
            self._device_uuid = str(getattr(properties, "uuid", "")) or None
            self.cuda_device = index

    def look_at_gpu_room(self) -> None:
        """Call on the training thread, and never during a graph's capture."""
        if self.cuda_device is not None:
            free, _ = sys.modules["torch"].cuda.mem_get_info(self.cuda_device)
            self.gpu_room.look(free, self.allocator())

    def note_optimizer(self, optimizer: Any) -> None:
        """Ranks of one run that hold the same parameters do the same work; pipeline stages differ."""
        if self._peer_group is None:
            shapes = [ask(_shape_of, parameter) or () for parameter in parameters_of(optimizer)]
            # Flat shards, as of FSDP and ZeRO, differ in size between ranks that work alike.
            sharded = all(len(shape) <= 1 for shape in shapes)
            self._peer_group = digest(run_id(), len(shapes) if sharded else shapes)

    def note_loader(self, key: int, iterator: Any) -> None:
        if len(self._loaders) >= 64:
            self._loaders.clear()
        settings = ask(private.loader_settings, iterator) or {}
        self._loaders[key] = {
            **{name: value for name, value in settings.items() if type(value) in (int, bool)},
            "batch_size": batch_size_of(iterator),
        }

    def knows_loader(self, key: int) -> bool:
        return key in self._loaders

    def trains_from(self, key: int) -> None:
        self._training_loader = self._loaders.get(key, self._training_loader)

    def facts(self) -> Message:
        torch = sys.modules.get("torch")
        rank, world_size = rank_and_world_size()
        return {
            "device": self.other_device or ("cpu" if self.cuda_device is None else "cuda"),
            "device_name": self._device_name,
            "torch_version": str(torch.__version__) if torch else None,
            "rank": rank,
            "world_size": world_size,
            "tf32": None if self.cuda_device is None else _uses_tf32(torch),
            "peer_group": self._peer_group,
            "compiled": self.compiled,
            "cuda_graphs": self.cuda_graphs,
            **self._training_loader,
        }

    def report(self) -> Message:
        return {"facts": self.facts(), "device_uuid": self._device_uuid}

    def allocator(self) -> Message | None:
        stats = None
        if self.cuda_device is not None:
            stats = _cuda_memory_stats(self.cuda_device)
        elif self.npu_device is not None and uses_torch_npu():
            stats = sys.modules["torch_npu"].npu.memory_stats_as_nested_dict(self.npu_device)
        if stats is None:
            return None
        return {
            "allocated_bytes": stats["allocated_bytes"]["all"]["current"],
            "reserved_bytes": stats["reserved_bytes"]["all"]["current"],
            "peak_bytes": stats["allocated_bytes"]["all"]["peak"],
            "retries": stats["num_alloc_retries"],
            "out_of_memory": stats["num_ooms"],
        }


def parameters_of(optimizer: Any) -> list[Any]:
    return ask(lambda: [each for group in optimizer.param_groups for each in group["params"]]) or []


def _shape_of(parameter: Any) -> tuple[int, ...]:
    return tuple(map(int, parameter.shape))


def _cuda_memory_stats(device: int) -> Any:
    """None with a pluggable allocator, such as RMM's, which keeps no figures."""
    return ask(private.CUDA_MEMORY_STATS.find(), device)


def uses_torch_npu() -> bool:
    """torch imports it by itself wherever it is installed, so a job can choose CANN's own calls instead."""
    return hasattr(sys.modules.get("torch_npu"), "npu") and not ascend_options.chosen_api()


def _find_npu(parameter_device: Any) -> int | None:
    if uses_torch_npu():
        npu = sys.modules["torch_npu"].npu
        if parameter_device is not None and parameter_device.type == "npu":
            return int(parameter_device.index)
        return (
            int(index)
            if npu.is_initialized() and npu.memory_reserved(index := npu.current_device())
            else None
        )
    if ascend_options.chosen_api():
        return ascend_runtime.current_device() or 0
    return ascend_runtime.current_device() if parameter_device is None else None


def _uses_tf32(torch: Any) -> bool:
    with ignoring(RuntimeError):
        return bool(torch.backends.cuda.matmul.allow_tf32)
    # The job uses the newer switch, and torch refuses to mix the two.
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def batch_size_of(iterator: Any) -> int | None:
    size = ask(lambda: private.sampler_of(iterator).batch_size)
    return size if type(size) is int else None


def count_samples(batch: Any, limit: int | None, tensor_type: Any) -> int:
    """The batch's leading dimension, unless that exceeds `limit`, the loader's own batch size."""
    depth = 3
    try:
        while (kind := type(batch)) is not tensor_type:
            if not depth:
                return limit or 0
            depth -= 1
            if kind is list or kind is tuple:
                batch = batch[0] if batch else None
            elif kind is dict:
                batch = next((value for value in batch.values() if type(value) is tensor_type), None)
            elif limit is None and issubclass(kind, Mapping):
                batch = vars(batch).get("data")  # a UserDict; other mappings could run the job's code
            else:
                return limit or 0
        rows = int(batch.shape[0])
    except Exception as error:  # a scalar, a nested tensor, or a mapping with no attributes
        if from_signal_handler(error):
            raise
        return limit or 0
    return rows if limit is None or rows < limit else limit
