"""Closes devices to a cgroup of version 2, which takes a small eBPF program for that."""

import ctypes
import os
import struct
from collections.abc import Sequence
from pathlib import Path

from sliceq_agent.keeping.processes import LIBC

_SYS_BPF = {"x86_64": 321, "aarch64": 280, "ppc64le": 361, "riscv64": 280}
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI = 15, 6, 2
_LOAD_WORD, _AND, _SKIP_UNLESS_EQUAL, _MOVE, _EXIT = 0x61, 0x57, 0x55, 0xB7, 0x95
_CHARACTER_DEVICE = 2


def _instruction(code: int, target: int = 0, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
    return struct.pack("<BBhi", code, source << 4 | target, offset, value)


def _program(devices: Sequence[tuple[int, int]]) -> bytes:
    """Register 1 points at three words: the access and type, the major number and the minor. 0 denies."""
    kind, major, minor = 2, 3, 4
    program = [_instruction(_LOAD_WORD, register, 1, 4 * word) for word, register in enumerate((kind, major, minor))]
    program.append(_instruction(_AND, kind, value=0xFFFF))
    for device in devices:
        program += [
            _instruction(_SKIP_UNLESS_EQUAL, kind, offset=4, value=_CHARACTER_DEVICE),
            _instruction(_SKIP_UNLESS_EQUAL, major, offset=3, value=device[0]),
            _instruction(_SKIP_UNLESS_EQUAL, minor, offset=2, value=device[1]),
            _instruction(_MOVE, value=0),
            _instruction(_EXIT),
        ]
    return b"".join([*program, _instruction(_MOVE, value=1), _instruction(_EXIT)])


def _bpf(command: int, attributes: bytes) -> int:
    number = _SYS_BPF.get(os.uname().machine, -1)
    result: int = LIBC.syscall(
        ctypes.c_long(number), ctypes.c_long(command), attributes, ctypes.c_long(len(attributes))
    )
    if result < 0:
        raise OSError(ctypes.get_errno(), f"bpf: {os.strerror(ctypes.get_errno())}")
    return result


def deny(cgroup: Path, devices: Sequence[tuple[int, int]]) -> None:
    """Each is the major and minor number of a character device."""
    code = _program(devices)
    buffer, licence = ctypes.create_string_buffer(code), ctypes.create_string_buffer(b"Apache-2.0")
    addresses = ctypes.addressof(buffer), ctypes.addressof(licence)
    program = _bpf(_PROG_LOAD, struct.pack("=IIQQ", _PROG_TYPE_CGROUP_DEVICE, len(code) // 8, *addresses))
    folder = os.open(cgroup, os.O_RDONLY)
    try:
        _bpf(_PROG_ATTACH, struct.pack("=IIII", folder, program, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI))
    finally:
        os.close(folder)
        os.close(program)
