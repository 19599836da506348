"""The formats of what is stored. sliceq reads all of them, and writes only its own."""

FIRST = 1
CURRENT = 3
