"""Starts `tests/jobs/troubled.py`, and changes its trouble."""


def start_loop(node, trouble="", name="train", env=None):
    """`trouble` is input, host_code, gc, checkpoint, stall or end. The script is NAME.py."""
    set_trouble(node, trouble, name)
    return node.train("troubled", name=name, env=env)


def set_trouble(node, trouble, name="train"):
    draft = node.folder / f"{name}.draft"
    draft.write_text(trouble)
    draft.replace(node.folder / f"{name}.trouble")
