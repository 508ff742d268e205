"""The machine and the process: the home folder, files, limits, child processes, secrets and error messages."""
