"""`sliceq agent`, which its service defines, so that `python -m sliceq_agent` is the same command."""

from sliceq_agent.command import agent

__all__ = ["agent"]
