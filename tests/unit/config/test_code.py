import io
import os
import random
import tarfile

import pytest

from rayservice.config.code import MAX_PACKED_BYTES, MAX_UNPACKED_BYTES, read_code


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def test_hidden_files_and_caches_stay_behind(tmp_path):
    names = ["app.py", "pkg/a b.py", ".env", ".git/config", "__pycache__/app.pyc", "venv/lib.py"]
    code = read_code(write(tmp_path, dict.fromkeys(names, b"x")))
    with tarfile.open(fileobj=io.BytesIO(code.archive)) as archive:
        assert archive.getnames() == ["app.py", "pkg/a b.py"]


def test_names_contents_and_the_executable_bit_count_but_not_times(tmp_path):
    first = read_code(write(tmp_path, {"a.py": b"1"}))
    os.utime(tmp_path / "a.py", (1, 1))
    assert read_code(tmp_path) == first
    digests = {first.digest, read_code(write(tmp_path, {"a.py": b"2"})).digest}
    (tmp_path / "a.py").chmod(0o755)
    digests.add(read_code(tmp_path).digest)
    (tmp_path / "a.py").rename(tmp_path / "b.py")
    assert len({*digests, read_code(tmp_path).digest}) == 4


def test_what_cannot_be_shipped_says_what_to_do(tmp_path):
    with pytest.raises(ValueError, match="no files"):
        read_code(tmp_path)
    with pytest.raises(ValueError, match=r"the limit is 1,000,000\. Put the code in the image"):
        read_code(write(tmp_path, {"model": random.Random(0).randbytes(MAX_PACKED_BYTES)}))
    os.truncate(tmp_path / "model", MAX_UNPACKED_BYTES + 1)
    with pytest.raises(ValueError, match="over 16 MiB"):
        read_code(tmp_path)


def test_a_loop_of_links_is_refused(tmp_path):
    (tmp_path / "again").symlink_to(tmp_path)
    with pytest.raises(ValueError, match="leads back"):
        read_code(tmp_path)
