"""The process that looks at a job's fence for its keeper. It is the job's account, and a file server may hang it."""

import contextlib
import os
import signal
import socket
import time

from sliceq.hosts.messages import Fence
from sliceq_agent.keeping import accounts, fence, ipc, processes
from sliceq_agent.keeping.accounts import Account, Cannot
from sliceq_agent.keeping.ipc import Current, GiveReceipt, MayStart, Said, ShutOut, Watch

LOOKS_PER_WAIT = 5


def run(watch: Watch, keeper: socket.socket, must_shut_out: bool = False) -> None:
    """It ends the job by itself too, since the keeper may be frozen or dead, or of a release that has no fences."""
    processes.call_self("sliceq-fence")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a job that is told to stop may write until it is killed
    keeper.setblocking(False)
    try:
        account = _become(watch)
        if must_shut_out:
            _tell(keeper, MayStart(is_fenced=fence.shut_out_earlier(watch.fence, account)))
    except Cannot as error:
        _tell(keeper, MayStart(problem=str(error)))
        return
    while _wake(watch.keeper):
        looked_at = time.monotonic()
        if is_shut_out := fence.is_shut_out(watch.fence, account):
            _tell(keeper, ShutOut())
            break
        if is_shut_out is not None:
            _tell(keeper, Current(at=looked_at))
        time.sleep(max(0, looked_at + seconds_between_looks(watch.fence) - time.monotonic()))
    _kill_the_job(watch)


def seconds_between_looks(of: Fence) -> float:
    return of.wait_seconds / LOOKS_PER_WAIT


def give_receipt(task: GiveReceipt) -> None:
    processes.call_self("sliceq-fence")
    with contextlib.suppress(Cannot):
        fence.give_receipt(task.fence, _become(task))


def _become(task: Watch | GiveReceipt) -> Account:
    account = accounts.look_up(task.who)
    accounts.become(account)
    os.chdir("/")
    return account


def _tell(keeper: socket.socket, message: Said) -> None:
    with contextlib.suppress(OSError):
        ipc.say(keeper, message)


def _wake(keeper: int) -> bool:
    """Says whether it is still there. A job of the keeper's own account may have stopped it."""
    try:
        with contextlib.suppress(PermissionError):
            os.kill(keeper, signal.SIGCONT)
    except ProcessLookupError:
        return False
    return True


def _kill_the_job(watch: Watch) -> None:
    killed = {os.getpid()}
    while found := (processes.Tree().below(watch.keeper) | processes.marked(watch.label)) - killed:
        processes.send(found, signal.SIGKILL)
        killed |= found
