"""Hands our terminal to a command on another host."""

import contextlib
import termios
import tty
from collections.abc import Iterator


@contextlib.contextmanager
def raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    mode = termios.tcgetattr(0)
    mode[tty.OFLAG] = before[tty.OFLAG]  # so that our own messages still start at the margin
    termios.tcsetattr(0, termios.TCSADRAIN, mode)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)
