"""`sliceq run`: ask, wait, run a command, renew meanwhile, give back."""
