"""The protocol's guards, and a way to take one out of the running code."""

import inspect
import textwrap
from typing import NamedTuple
from unittest.mock import patch

from sliceq.core.lifecycle import attempts
from sliceq_agent.calls import Calls
from sliceq_agent.host import Host
from sliceq_status.hosts.reporter import Reporter


class Guard(NamedTuple):
    owner: object
    function: str
    right: str
    wrong: str
    seed: int
    """One that notices. It only shortens the search, since any change to the product reshuffles a run."""

    def taken_out(self):
        function = getattr(self.owner, self.function)
        source, made = textwrap.dedent(inspect.getsource(function)), {}
        assert source.count(self.right) == 1
        exec(source.replace(self.right, self.wrong), function.__globals__, made)
        return patch.object(self.owner, self.function, made[self.function])


GUARDS = {
    "the agent ignores a replica that is behind": Guard(Calls, "_take", "orders.seq < self._seq", "False", 4),
    "the agent remembers what it has started": Guard(
        Host, "_take_up", "files.record.exists() or files.ending.exists()", "False", 1
    ),
    "the agent clears before it starts": Guard(Host, "_take_up", "not (is_clearing or holders)", "True", 18),
    "status says its news until the table shows it": Guard(
        Reporter,
        "offer",
        "outbox.recent.get(_subject(each), (None, 0.0))",
        "vars(outbox).get(str(each)), now; vars(outbox)[str(each)] = each",
        0,
    ),
    "the core ignores an earlier attempt": Guard(
        attempts, "on_work_report", "progress.order != report.order", "False", 21
    ),
}
