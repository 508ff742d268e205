import os
import subprocess
import sys

import pytest

from recsys.kernels.parallel import in_parallel

DOUBLE = """
from recsys.kernels.parallel import kernel

@kernel
def double(number):
    return 2 * number

print(double(21))
"""


@pytest.mark.parametrize("n", [0, 1, 256, 257, 100_001])
def test_the_chunks_cover_every_row_once_and_in_order(n):
    assert [row for chunk in in_parallel(range, n) for row in chunk] == list(range(n))


def test_kernels_run_where_no_folder_can_hold_their_cache(tmp_path):
    """As in a read-only container. A file stands in the way of each folder, since permissions do not stop root."""
    (script := tmp_path / "double.py").write_text(DOUBLE)
    (blocked := tmp_path / "__pycache__").touch()
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.stdout == "42\n", done.stderr
