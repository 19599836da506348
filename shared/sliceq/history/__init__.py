"""What can be learnt from the event log. Nothing here changes anything, or runs a driver."""
