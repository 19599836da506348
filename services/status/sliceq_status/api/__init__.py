"""The HTTP routes under /sliceq/v1/."""
