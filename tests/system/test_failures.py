import errno

import pytest

from recsys.errors import RecsysError
from recsys.system.failures import error_message


@pytest.mark.parametrize("cause", [OSError(errno.EDQUOT, "Quota"), OSError("4096 requested and 512 written")])
def test_a_full_disk_is_named_whatever_wraps_it(cause):
    error = RuntimeError("saving failed")
    error.__cause__ = cause
    assert error_message(error).startswith("The disk is full.")


def test_a_message_that_only_resembles_a_full_disks_is_kept():
    message = "There is no column called 'requested and shipped'."
    assert error_message(RecsysError(message)) == message
