"""`sliceq`, killed right after each thing that the controller does, and started again. It prints what each was."""

import os
import signal
import sys

from sliceq_cli.main import main
from sliceq_kubernetes import service  # noqa: F401  so that no life is spent on imports
from sliceq_kubernetes.api import Api
from sliceq_kubernetes.controller import Controller
from sliceq_kubernetes.deciding.objects import EVENT


def die(step):
    print(f"killed after {step}", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


async def write(self, write, do=Api.write):
    answer = await do(self, write)
    return answer if write.type == EVENT else die(f"{write.verb} {write.type.kind}")


def obey(self, call, orders, called_at, do=Controller.obey):
    steps = [verb for verb in ("create", "release") if getattr(call, verb)]
    steps += ["gone" if state.gone else "started" for host in call.hosts.values() for state in host.work]
    return die(steps[0]) if steps else do(self, call, orders, called_at)


if __name__ == "__main__":
    Api.write, Controller.obey = write, obey
    while child := os.fork():
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL:
            sys.exit(1)
    main()
