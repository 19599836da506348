"""`sliceq replay`, with a file for each thing that it can do."""
