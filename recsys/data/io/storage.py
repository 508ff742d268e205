"""Object storage, and its failures as messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from recsys.errors import RecsysError
from recsys.system.secrets import redact, scrub


@contextmanager
def object_store(url: str) -> Iterator[Any]:
    """The fsspec file system for an s3:// URL. Credentials and the endpoint come from AWS's usual settings."""
    if not url.startswith("s3://"):
        raise RecsysError(f"Cannot reach {redact(url)}: files must be local, or at an s3:// URL.")
    if "@" in url.split("/")[2] or ":" in url.split("/")[2]:
        raise RecsysError(
            f"{redact(url)} holds credentials. Put them in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead."
        )
    try:
        import s3fs
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise RecsysError("s3:// URLs need the package s3fs. Install it, or this project's `team` extra.") from None
    try:
        # A process that lives for weeks must see new parts and new credentials.
        yield s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
    except (OSError, BotoCoreError, ClientError) as error:
        raise RecsysError(
            f"Cannot reach {redact(url)}: {scrub(str(error), url)}. "
            "Check the bucket and key, the AWS credentials, and AWS_ENDPOINT_URL."
        ) from None
