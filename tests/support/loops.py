"""Starts `tests/jobs/troubled.py`, and changes its trouble."""


def start_loop(node, trouble="", name="train", *, fresh=False):
    """`trouble` is input, host_code, gc, checkpoint, stall or end. The script is NAME.py."""
    set_trouble(node, trouble, name)
    return (node.train if fresh else node.fork)("troubled", name=name)


def set_trouble(node, trouble, name="train"):
    draft = node.folder / f"{name}.draft"
    draft.write_text(trouble)
    draft.replace(node.folder / f"{name}.trouble")
