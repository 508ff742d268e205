"""The machine and the process: the home folder, limits, child processes, secrets and error messages."""
