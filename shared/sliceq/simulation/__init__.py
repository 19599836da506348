"""The core on a virtual clock, with no broker."""
