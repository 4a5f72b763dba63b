"""Reading the stack of a thread that runs on meanwhile."""

import gc
import itertools
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from stepwatch.agent import stacks
from stepwatch.agent.process.frames import all_frames
from tests.support.in_job import in_job


class Garbage:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.sleep(1e-5)  # the thread that is being read gets the GIL, and returns from its frames


def descend(depth):
    return (descend_with_more_locals if depth % 3 else descend)(depth - 1) if depth else time.sleep(1e-6)


def descend_with_more_locals(depth, first=1, second=2, third=3):
    return descend(depth)


def read_beside_collections():
    def read():
        for _ in range(2000):
            Garbage()
            assert stacks.has_user_code(stacks.positions(all_frames()[main]))
            time.sleep(1e-6)
        print("read them all")

    gc.collect()
    gc.freeze()
    gc.set_threshold(10)
    main, reader, depths = threading.get_ident(), threading.Thread(target=read), itertools.cycle(range(60))
    reader.start()
    while reader.is_alive():
        descend(next(depths))


def test_a_collection_does_not_free_the_frames_that_are_being_read(node):
    assert node.run(read_beside_collections).finish() == "read them all\n"


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_the_job_set_it(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        assert stacks.positions(sys._getframe()) and gc.isenabled() == enabled
    finally:
        gc.enable()


def test_no_other_thread_is_read_where_no_gil_holds_it_still(monkeypatch):
    monkeypatch.setattr(sys, "_is_gil_enabled", lambda: False, raising=False)
    with ThreadPoolExecutor() as reader:
        assert reader.submit(stacks.stack_of, threading.get_ident()).result() == []
        monkeypatch.undo()
        assert reader.submit(stacks.stack_of, threading.get_ident()).result()


@in_job
def test_no_frame_that_was_read_keeps_its_tensors_until_a_collection(loop):
    class Nested(torch.autograd.Function):
        @staticmethod
        def forward(context, value):
            assert not loop.agent.job.framework.may_open_window()
            return value

    def step():
        activations = loop.batch + 1
        left.add(activations)
        Nested.apply(activations)
        sampled = loop.agent.sampler.due
        while loop.agent.sampler.due == sampled:
            time.sleep(0.001)
        loop.steps()

    left = weakref.WeakSet()
    gc.disable()
    loop.window(step, units=3)
    step()
    assert not left
