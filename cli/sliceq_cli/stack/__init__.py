"""The whole system on one machine: `sliceq up` and `sliceq demo`."""
