"""The zygote. Forking it takes a millisecond, where a new interpreter would take a hundred. It ends with its agent."""

import contextlib
import functools
import gc
import os
import pwd
import signal
import socket

from sliceq_agent.keeping import launching, processes, reader, talk
from sliceq_agent.keeping.keeper import Keeper
from sliceq_agent.keeping.talk import Keep, Read, Said


def _run(task: Said | None, passed: socket.socket) -> None:
    if isinstance(task, Keep):
        Keeper(task, passed).run()
    elif isinstance(task, Read):
        reader.run(task, passed)


def _main() -> None:
    processes.call_self("sliceq-zygote")
    processes.hide_memory()
    launching.forget_ignored_signals()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    agent = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with contextlib.suppress(KeyError):  # loads the libraries behind these once, for all keepers
        os.getgrouplist(pwd.getpwuid(os.getuid()).pw_name, os.getgid())
    gc.freeze()
    with contextlib.suppress(EOFError):
        while True:
            task, passed = talk.hear(agent)
            if passed:
                with passed, contextlib.suppress(OSError):  # the agent sees the socket close
                    processes.fork(functools.partial(_run, task, passed), [passed.fileno()])


_main()
