from hypothesis import settings

from tests.support.machine import CoreMachine

TestCore = CoreMachine.TestCase
TestCore.settings = settings(max_examples=200, stateful_step_count=60)
