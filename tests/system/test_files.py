import stat

import pytest

from recsys.system.files import replace_file


def test_a_replaced_file_keeps_its_mode_and_its_readers_keep_the_old_content(tmp_path):
    file, draft = tmp_path / "file", tmp_path / "draft"
    file.write_text("old")
    file.chmod(0o640)
    draft.write_text("new")
    with file.open() as reader:
        replace_file(file, draft)
        assert (reader.read(), file.read_text()) == ("old", "new")
    assert stat.S_IMODE(file.stat().st_mode) == 0o640
    assert not draft.exists()


def test_a_folder_is_not_replaced(tmp_path):
    (tmp_path / "draft").touch()
    with pytest.raises(OSError, match="not an ordinary file"):
        replace_file(tmp_path, tmp_path / "draft")
