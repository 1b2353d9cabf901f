import json

import pytest

from k3sprio.engine.loop import Checkpoint, read_checkpoint, write_checkpoint


def test_the_stored_format(tmp_path):
    path, saved = tmp_path / "memo.json", Checkpoint({}, 5.0, 7)
    write_checkpoint(path, saved)
    stored = {"version": 1, "holds": {}, "day_started_s": 5.0, "written_before_bytes": 7}
    assert (json.loads(path.read_text()), path.stat().st_mode & 0o777) == (
        stored | {"reservations": {}, "peaks_bytes": {}, "ran_s": {}, "mains_s": -float("inf")},
        0o600,
    )
    assert read_checkpoint(path) == saved
    path.write_text(json.dumps(stored))  # as the first release wrote it
    assert read_checkpoint(path) == saved


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"version": 2}', '{"holds": 1}'])
def test_an_unreadable_file_is_logged_and_ignored(tmp_path, caplog, text):
    (path := tmp_path / "memo.json").write_text(text)
    assert read_checkpoint(path) == Checkpoint()
    assert "so reservations and pauses by hand are forgotten" in caplog.text
