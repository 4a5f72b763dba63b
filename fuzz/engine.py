"""One target under atheris: `TARGET CORPUS FINDS [libFuzzer's arguments]`."""

import hashlib
import logging
import sys
import time
import traceback
from pathlib import Path
from random import Random

import atheris

BYTEWISE_SHARE = 0.15  # the other mutations keep the document's form, and so get past its parser
SLOW_SECONDS = 3  # of CPU time for one input, which only work that grows faster than the input takes


def main(name: str, corpus: str, finds: str, *arguments: str) -> None:
    with atheris.instrument_imports(include=["stepwatch"], enable_loader_override=False):
        from fuzz.targets import load_all

        target = load_all()[name]
    logging.disable()
    for seed in target.seeds():
        Path(corpus, hashlib.sha1(seed).hexdigest()).write_bytes(seed)

    def run(data: bytes) -> None:
        began = time.process_time()
        try:
            target.check(data)
            assert time.process_time() - began < SLOW_SECONDS, "too slow"
        except Exception as error:  # and go on, so that one fault does not hide the next
            _keep(Path(finds), data, error)

    def mutate(data: bytes, most_bytes: int, seed: int) -> bytes:
        random = Random(seed)
        if random.random() < BYTEWISE_SHARE:
            return atheris.Mutate(data, min(most_bytes, len(data) + 64))
        return target.mutate(data, random)[:most_bytes]

    atheris.Setup([sys.argv[0], corpus, *arguments], run, custom_mutator=mutate)
    atheris.Fuzz()


def _keep(finds: Path, data: bytes, error: Exception) -> None:
    """The shortest input for each kind of error at each line of ours, with its traceback beside it."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if frame.filename.startswith(str(Path(__file__).parents[1]))]
    place = next(frame for frame in reversed(ours) if "site-packages" not in frame.filename)
    path = finds / f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
    if not path.exists() or len(data) < path.stat().st_size:
        path.write_bytes(data)
        text = "".join(traceback.format_exception(error))
        path.with_suffix(".txt").write_text(text, errors="backslashreplace")


if __name__ == "__main__":
    main(*sys.argv[1:])
