"""Child processes that never outlive their parent, however it ends."""

import os
import signal
import subprocess
import sys
import threading
from typing import Any


def spawn(module: str, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    """Run a module that calls `exit_with_parent`. It has a session of its own, so Ctrl-C reaches only the parent."""
    command = [sys.executable, "-P", "-m", module, *arguments]  # -P: the user's working folder cannot shadow a package
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options)


def exit_with_parent() -> None:
    """End this process and its children when the parent ends. That closes our standard input, even on SIGKILL."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
