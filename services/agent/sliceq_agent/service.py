"""Puts the agent together, and runs it until it is stopped. Jobs go on without it."""

import asyncio
import contextlib
import signal

import structlog

from sliceq.agents.messages import Call, Health
from sliceq.runtime.logs import configure_logs
from sliceq_agent import containment, discovery, nvml, store
from sliceq_agent.calls import Calls
from sliceq_agent.host import Host
from sliceq_agent.keeping import processes
from sliceq_agent.settings import Settings
from sliceq_agent.shares import Hardware
from sliceq_agent.starter import Starter
from sliceq_agent.zygote import Zygote

_MEMORY_FOR_JOBS = 0.95


def serve(settings: Settings) -> None:
    processes.hide_memory()
    configure_logs("agent")
    try:
        with contextlib.suppress(asyncio.CancelledError, KeyboardInterrupt):
            asyncio.run(_run(settings, store.take_over(settings.data)))
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


async def _run(settings: Settings, agent: str) -> None:
    main = asyncio.current_task()
    assert main
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, main.cancel)
    zygote, gpus = Zygote(), nvml.find_gpus()
    parent = containment.find_parent(settings.containment, f"sliceq-{agent}")
    memory = settings.memory_bytes or int(discovery.memory_bytes() * _MEMORY_FOR_JOBS)
    starter = Starter(settings, Hardware(discovery.cores(), memory, gpus or []), parent, zygote)
    changed = asyncio.Event()
    async with asyncio.TaskGroup() as tasks:
        host = Host(starter, tasks, settings.seconds_to_die, changed.set)

        def what_is() -> Call:
            return Call(agent=agent, containment=containment.name_of(parent), health=Health(), work=host.states())

        seq = max((kept.record.seq for kept in host.kept.values()), default=0)
        tasks.create_task(Calls(settings, what_is, host.obey, changed, seq).run())
        structlog.get_logger().info("started", host=settings.host, containment=containment.name_of(parent))
