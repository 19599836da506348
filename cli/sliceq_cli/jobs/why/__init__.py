"""`sliceq why`."""
