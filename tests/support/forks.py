"""A job that forks, on the CPU or a GPU. Unlike multiprocessing's children, these run C's exit handlers."""

from tests.support.scripts import passes

MOMENTS = {
    "before_any_window": "fork()",
    "after_a_window": "ask(); result(); fork()",
    "inside_a_window": "open_window(units=100, seconds=60); fork()",
    "from_c_code": "ask(); result(); fork(libc.exit, libc.fork)",
    "from_another_thread": "open_window(units=100, seconds=60); fork_in_a_thread()",
}


def assert_children_exit(node, moment):
    passes(
        node,
        f"""
        import ctypes, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
        statuses, libc = [], ctypes.PyDLL(None)

        def fork(leave=sys.exit, split=os.fork):
            if (child := split()) == 0:
                libc.alarm(30)
                leave(7)
            statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

        def fork_in_a_thread():
            thread = threading.Thread(target=fork, args=[libc.exit])
            thread.start()
            thread.join()

        {MOMENTS[moment]}
        windows.close()
        windows.results.clear()
        ask()
        assert count(result()[2], "kernel" if device == "cuda" else "cpu_op") > 0
        fork()
        with torch.profiler.profile() as theirs:
            steps()
        assert any(event.name == "aten::addmm" for event in theirs.events())
        assert statuses == [7, 7], statuses
        """,
    )
