"""What a stack shows by the files and functions of its frames."""

import re
from functools import lru_cache
from weakref import WeakValueDictionary

from stepwatch.analysis.causes import CAUSES
from stepwatch.analysis.timeline.blame import blamed_site
from stepwatch.analysis.trainers import TRAINERS
from stepwatch.records.job import Frame, Site
from stepwatch.records.wall import Role, Stack

# Each is searched for in `FILE:FUNCTION`, of frames that are not the user's own.
_SIGNS = {
    "in_model": r"torch/nn/modules/module\.py:_call_impl|keras/src/layers/layer\.py:__call__",
    "trains": r"torch/autograd/__init__\.py:backward|torch/optim/optimizer\.py:wrapper"
    r"|keras/.*/trainer\.py:fit",
    "in_engine": r"torch/autograd/graph\.py:_engine_run_backward",
    "imports": r"importlib\._bootstrap>:_find_and_load",
    "in_host_library": r"/(numpy|scipy|pandas|sklearn|PIL|cv2|gym\w*|tokenizers)/",
    "in_jax": r"/jax/_src/|/orbax/checkpoint/",
    "loads": r"torch/utils/data/_utils/fetch\.py",
    "traces_autograd": r"torch/fx/traceback\.py:format_stack",
    "in_server": r"/(socketserver\.py:serve_forever|uvicorn/|aiohttp/web\.py|grpc/_server\.py"
    r"|gradio/blocks\.py|ipykernel/kernelapp\.py|prompt_toolkit/|gunicorn/|waitress/|vllm/v1/|sglang/srt/)",
    "awaits_worker": r"/(queue|concurrent/futures/_base|multiprocessing/(connection|queues|pool))\.py:"
    r"|/threading\.py:join",
    "in_wait": r"/(selectors|socket|queue|threading|asyncio/\w+|multiprocessing/(connection|queues))\.py:"
    r"|/(zmq|uvloop|grpc)/|/vllm/.*shm_broadcast|/sglang/.*:(on_idle|maybe_sleep|recv_requests)",
}
_FRAMES = _SIGNS | {name: each.frames for table in (CAUSES, TRAINERS) for name, each in table.items()}
_PATTERNS = {name: re.compile(pattern) for name, pattern in _FRAMES.items() if pattern}
# What people call a function of their own that makes a batch.
_SOURCE = re.compile(r"_?((get|next|load|fetch|read|sample|make)_?(next_)?(mini_?)?batch(es)?|_next__)")
_DEPTH_OF_A_WAIT = 2  # a queue waits on a condition
_stacks: WeakValueDictionary[tuple[tuple[Frame, ...], str, Role], Stack] = WeakValueDictionary()


@lru_cache(maxsize=16384)
def _read(frame: Frame) -> tuple[Frame, frozenset[str]]:
    """With the one copy of the frame that all stacks share."""
    place = f"{frame.file}:{frame.function.rpartition('.')[2]}"
    found = (name for name, pattern in _PATTERNS.items() if frame.origin != "user" and pattern.search(place))
    return frame, frozenset(found)


def stack_from(frames: tuple[Frame, ...], section: str = "", role: Role = "") -> Stack:
    """`frames` has the innermost first."""
    if (known := _stacks.get(key := (frames, section, role))) is not None:
        return known
    read = [_read(frame) for frame in frames]
    frames, signs = tuple(frame for frame, _ in read), frozenset().union(*(signs for _, signs in read))
    cause, imports = None, False
    for frame, own in reversed(read):
        # Importing the compiler is no compiling. But a whole job may run inside the import of its own module.
        imports = "imports" in own or (imports and frame.origin != "user")
        # The outermost decides: a checkpoint holds collectives, and a loader may import or compile.
        cause = cause or next((name for name in CAUSES if name in own and not imports), None)
    if role != "gil":
        is_source = role == "source" or any(_is_source(frame) for frame in frames)
        role = "source" if is_source and not (cause or imports or signs & {"in_model", "trains"}) else ""
    trainers = (name for _, own in reversed(read) for name in TRAINERS if name in own)
    stack = _stacks[key] = Stack(
        frames=frames,
        section=section,
        site=_site(frames),
        cause="input" if role == "source" else None if role else cause,
        in_model="in_model" in signs,
        trains="trains" in signs,
        in_engine=bool(read) and "in_engine" in read[0][1],
        imports=imports,
        in_wait=bool(read) and "in_wait" in read[0][1],
        awaits_worker=any("awaits_worker" in own for _, own in read[:_DEPTH_OF_A_WAIT]),
        in_host_library=bool(read) and "in_host_library" in read[0][1],
        in_server="in_server" in signs,
        in_jax="in_jax" in signs,
        role=role,
        loads="loads" in signs,
        traces_autograd="traces_autograd" in signs,
        trainer=next(trainers, None),
    )
    return stack


def _is_source(frame: Frame) -> bool:
    return frame.origin == "user" and _SOURCE.fullmatch(frame.function.rpartition(".")[2]) is not None


def _site(frames: tuple[Frame, ...]) -> Site | None:
    """One site for a line, whether it was sampled in its comprehension, by the agent or from outside."""
    if (site := blamed_site(frames)) is None:
        return None
    outermost = next(each for each in reversed(frames) if (each.file, each.line) == (site.file, site.line))
    return Site(site.file, site.line, outermost.function.rpartition(".")[2])


def stack_at(site: Site | None) -> Stack | None:
    return stack_from((Frame(site.file, site.line, site.function, "user"),)) if site else None


def own_sites(stack: Stack) -> tuple[Site, ...]:
    """Innermost first: in the user's code or, failing that, in libraries."""
    frames = [frame for frame in stack.frames if frame.origin == "user"]
    frames = frames or [frame for frame in stack.frames if frame.origin == "library"]
    return tuple(Site(frame.file, frame.line, frame.function) for frame in frames[:16])
