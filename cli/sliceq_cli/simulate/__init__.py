"""`sliceq simulate`."""
