import io
import os
import random
import tarfile

import pytest

from rayservice.config.code import MAX_DEPTH, MAX_PACKED_BYTES, MAX_UNPACKED_BYTES, read_code
from tests.unit.raw_configs import config, errors, warnings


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


def test_deep_nesting_is_refused(tmp_path):
    write(tmp_path, {"a/" * (MAX_DEPTH + 1) + "app.py": b"x"})
    (error,) = errors(config(code="."), tmp_path)
    assert error.startswith('code: got ".": a holds folders nested over 200 levels deep')


@pytest.mark.parametrize("files", [{}, {"30/app.py": b""}], ids=["empty", "a file"])
def test_links_that_double_at_each_level_are_refused(tmp_path, files):
    (write(tmp_path, files) / "30").mkdir(exist_ok=True)
    for level in range(30):
        (tmp_path / str(level)).mkdir()
        for name in "ab":
            (tmp_path / str(level) / name).symlink_to(f"../{level + 1}")
    (error,) = errors(config(code="."), tmp_path)
    assert "the folder holds over" in error


def test_what_is_left_out_or_comes_from_outside_is_named(tmp_path):
    code = write(tmp_path, {"code/app.py": b"1", "shared/lib.py": b"2"}) / "code"
    for name, target in {"alias.py": "app.py", "gone": "missing", "itself": "itself", "shared": "../shared"}.items():
        (code / name).symlink_to(target)
    os.mkfifo(code / "pipe")
    assert [text.partition(",")[0] for text in warnings(config(code="code"), tmp_path)] == [
        "code: the link gone leads nowhere",
        "code: the link itself leads nowhere",
        "code: pipe is a pipe",
        "code: the link shared leaves the folder",
    ]
    copy = write(tmp_path / "copy", {"alias.py": b"1", "app.py": b"1", "shared/lib.py": b"2"})
    assert read_code(code) == read_code(copy)


def test_many_bad_links_make_few_warnings(tmp_path):
    for number in range(50):
        (write(tmp_path, {"app.py": b""}) / str(number)).symlink_to("missing")
    assert warnings(config(code="."), tmp_path)[10:] == ["code: 40 more links or files are like those above"]
