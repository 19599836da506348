"""What can be learnt from the event log and the dead letters. Nothing here writes state or runs a driver."""
