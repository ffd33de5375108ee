"""Spares a process the search for garbage among what it loads, a fifth of a start's work."""

import atexit
import gc

#: More objects than a start makes. Beyond it garbage is still collected, so memory stays bounded.
_WHILE_STARTING = 200_000
_usual: list[tuple[int, int, int]] = []


def begin() -> None:
    """For a process of our own, before it imports what it needs."""
    _usual.append(gc.get_threshold())
    gc.set_threshold(_WHILE_STARTING)
    atexit.register(gc.freeze)  # or the interpreter would go through it all again as it ends


def end() -> None:
    """For a process that must answer quickly: rare collections would be long ones."""
    while _usual:
        gc.freeze()
        gc.set_threshold(*_usual.pop())
