"""The `nnspec` program: the commands, in a process that is theirs alone."""

import gc
import os


def run() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Nothing here needs NumPy to start threads.
    os.environ.setdefault(
        "PYDANTIC_DISABLE_PLUGINS", "__all__"
    )  # It would look into every installed package.
    gc.set_threshold(250_000)  # Imports and deep specs make many objects, and hardly any garbage.
    from nnspec.cli import main

    try:
        main(prog_name="nnspec")
    finally:
        gc.freeze()  # Spares the collection at exit.


if __name__ == "__main__":
    run()
