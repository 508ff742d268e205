import pytest
from tables import read_with


@pytest.fixture
def file(tmp_path):
    """Writes text or bytes, and gives the path."""

    def write(content, name="events.csv"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(file):
    return lambda content, **settings: read_with(file(content), **settings)
