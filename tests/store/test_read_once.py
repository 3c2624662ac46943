import pytest

from anchoring.errors import UserError
from anchoring.store import io
from anchoring.store.jobs import JobFolder


def test_a_file_that_is_written_again_is_read_again(tmp_path):
    with io.read_once():
        for content in (b"first", b"second"):
            io.write_checked(tmp_path / "result", content)
            assert io.read_bytes(tmp_path / "result") == content


def test_nothing_is_remembered_after_the_block(tmp_path):
    io.write_checked(path := tmp_path / "result", b"sound")
    with io.read_once():
        assert io.damage(path) is None
    path.write_bytes(b"wound")
    assert "checksum" in io.damage(path)


def test_a_file_that_did_not_fit_in_memory_is_verified_when_it_is_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(io, "_MOST_BYTES_HELD", 4)
    io.write_checked(path := tmp_path / "result", b"sound")
    with io.read_once():
        assert io.read_bytes(path) == b"sound"
        path.write_bytes(b"wound")
        with pytest.raises(UserError, match="checksum"):
            io.read_bytes(path)


def test_the_files_of_any_study_are_part_of_its_result(tmp_path):
    job = JobFolder(tmp_path)
    io.write_checked(weights := job.study_files("steering-0123abcd") / "vector.bin", b"weights")
    job.study("steering-0123abcd").save("steering", {}, {})
    assert job.study("steering-0123abcd").done
    weights.unlink()
    assert str(weights) in job.study("steering-0123abcd").damage
