"""The nouns of sliceq: plain, immutable values with no I/O."""
