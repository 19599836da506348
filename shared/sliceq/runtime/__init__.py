"""What every long-running process needs: a clock, logs, ports, child processes, and a way to end."""
