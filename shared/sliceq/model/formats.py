"""The formats of what is stored. sliceq reads all of them, and writes only its own."""

FIRST = 1
CURRENT = 3


def refusal_at(_level: int, _command: object) -> None:
    return None
