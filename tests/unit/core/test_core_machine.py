from hypothesis import settings

from tests.support.examples import scaled
from tests.support.job_machine import JobMachine
from tests.support.machine import CoreMachine
from tests.support.queue_machine import QueueMachine
from tests.support.sharing_machine import SharingMachine

TestCore = CoreMachine.TestCase
TestCore.settings = settings(max_examples=scaled(200), stateful_step_count=60)

TestJobs = JobMachine.TestCase
TestJobs.settings = settings(max_examples=scaled(120), stateful_step_count=60)

TestSharing = SharingMachine.TestCase
TestSharing.settings = settings(max_examples=scaled(120), stateful_step_count=50)

TestQueues = QueueMachine.TestCase
TestQueues.settings = settings(max_examples=scaled(120), stateful_step_count=40)
