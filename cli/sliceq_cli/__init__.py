"""The `sliceq` command."""
