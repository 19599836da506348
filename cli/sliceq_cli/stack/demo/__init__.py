"""`sliceq demo`: a tour that ends by itself, and with --keep, rounds of work that repeat."""
