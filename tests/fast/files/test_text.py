import os

import pytest

from k3sprio.files.atomic import write_atomically
from k3sprio.files.text import decode, read_text
from k3sprio.model.errors import InputError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_saved_in_any_way(encoding, newline):
    assert decode(f"name: café{newline}".encode(encoding)) == "name: café\n"


def test_size_is_limited(tmp_path):
    (tmp_path / "f").write_bytes(b"x" * 2048)
    assert len(read_text(tmp_path / "f", 2048)) == 2048
    with pytest.raises(InputError, match="larger than the limit of 1Ki"):
        read_text(tmp_path / "f", 1024)


@pytest.mark.parametrize("name", ["absent", "."])
def test_what_cannot_be_read(tmp_path, name):
    with pytest.raises(InputError, match=r"cannot be read: .*Check the path"):
        read_text(tmp_path / name, 1024)


def test_a_failed_write_leaves_the_old_content_and_no_litter(tmp_path, monkeypatch):
    path = tmp_path / "f"
    write_atomically(path, b"old", 0o600)

    def full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_atomically(path, b"new")
    assert list(tmp_path.iterdir()) == [path]
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"old", 0o600)
