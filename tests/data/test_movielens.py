import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from tables import read_with, rows_of

from recsys.data.io import movielens
from recsys.errors import RecsysError

with zipfile.ZipFile(_buffer := io.BytesIO(), "w") as _archive:
    _archive.writestr("ml-1m/ratings.dat", "1::7::5::1000000000\n2::8::3::1000000001\n")
    _archive.writestr("ml-1m/movies.dat", "7::Harbour (1990)::Drama|War\n8::Kite (1991)::Drama\n")
    _archive.writestr("ml-1m/users.dat", "1::F::25::3::02139\n2::M::35::3::02140\n")
ARCHIVE = _buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(200)
        self.send_header("Content-Length", str(len(ARCHIVE)))
        self.end_headers()
        self.wfile.write(self.server.body)


@pytest.fixture
def site(monkeypatch, tmp_path):
    """A local site, whose archive's checksum stands in for the published one."""
    release = movielens.RELEASES["1m"]._replace(md5=hashlib.md5(ARCHIVE).hexdigest())
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.asked = ARCHIVE, []
        monkeypatch.setitem(movielens.RELEASES, "1m", release)
        monkeypatch.setenv("RECSYS_HOME", str(tmp_path))
        monkeypatch.setenv("RECSYS_MOVIELENS_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_release_is_downloaded_once_and_brings_its_features(site):
    for _ in range(2):
        dataset, _ = read_with("movielens:1m")
    assert site.asked == ["/ml-1m.zip"]
    assert rows_of(dataset, "rating") == [("1", "7", 5), ("2", "8", 3)]
    assert dataset.titles.to_pylist() == ["Harbour (1990)", "Kite (1991)"]
    assert dataset.attributes["genres"].to_pylist() == [["Drama", "War"], ["Drama"]]
    assert dataset.user_features.shape[1] > 0


@pytest.mark.parametrize(
    ("body", "words"), [(ARCHIVE[:100], "cut off after 100 bytes"), (ARCHIVE[::-1], "checksum")], ids=["cut", "changed"]
)
def test_a_bad_download_is_refused_and_not_cached(site, tmp_path, body, words):
    site.body = body
    with pytest.raises(RecsysError, match=words):
        read_with("movielens:1m")
    assert not list((tmp_path / "cache").iterdir())
    site.body = ARCHIVE
    assert len(read_with("movielens:1m")[0].events) == 2


def test_with_no_network_the_message_says_where_to_save_the_archive(site, tmp_path):
    site.shutdown()
    site.server_close()
    with pytest.raises(RecsysError, match=r"Cannot download .* save the archive as .*cache/ml-1m.zip"):
        read_with("movielens:1m")
    (tmp_path / "cache" / "ml-1m.zip").write_bytes(ARCHIVE)
    assert len(read_with("movielens:1m")[0].events) == 2


def test_an_unknown_release_lists_the_known_ones(site):
    with pytest.raises(RecsysError, match="movielens:100k, movielens:1m, movielens:32m"):
        read_with("movielens:2m")
