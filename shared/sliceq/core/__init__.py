"""The pure core: `decide` turns a command into events, and `fold` turns events into state.

Nothing here does I/O, reads a clock or draws a random number.
"""
