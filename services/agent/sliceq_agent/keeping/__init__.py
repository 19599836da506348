"""The small processes that run users' work, and outlive the agent.

All are forked from the zygote, which has one thread and no token. They import nothing after their start: by then they
may be an account that cannot read this code, or the code may have been upgraded.
"""
