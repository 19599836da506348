"""Running a service, and what on-call staff use: `doctor`, and the commands that read the log."""
