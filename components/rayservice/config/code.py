"""The folder that `code:` ships: listing it through its links, packing it, and its digest."""

import gzip
import hashlib
import io
import os
import subprocess
import sys
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from os.path import realpath, relpath
from pathlib import Path

from rayservice.model.resolved import Code

MAX_PACKED_BYTES = 1_000_000  # A ConfigMap holds 1 MiB.
MAX_UNPACKED_BYTES = 16 * 2**20
MAX_FILES = 5000
MAX_DEPTH = 200
MAX_FOLDERS = 20_000
_EXCLUDED = {"__pycache__", "venv", "node_modules"}
_TOO_BIG = "Put the code in the image, or name an archive in the application's runtime_env.working_dir"

ON_WINDOWS = sys.platform == "win32"


@dataclass(frozen=True)
class _Committed:
    """How a file that Git has checked out on Windows would be on Linux, so that both give the same digest."""

    is_executable: bool = False
    has_added_crs: bool = False
    """Whether Git has turned the file's LFs into CRLFs, as it would not on Linux."""


def _committed_files(folder: Path) -> dict[str, _Committed]:
    """Reads Git's index, by each file's name within the folder. The result is empty outside a repository."""
    listing = b""
    with suppress(FileNotFoundError):
        listing = subprocess.run(["git", "ls-files", "-z", "--stage", "--eol"], cwd=folder, capture_output=True).stdout
    entries = (os.fsdecode(entry).split("\t", 2) for entry in listing.split(b"\0") if entry)
    return {
        name: _Committed(stage.startswith("100755"), ends.split()[:2] == ["i/lf", "w/crlf"] and "eol=crlf" not in ends)
        for stage, ends, name in entries
    }


def read_code(folder: Path, warn: Callable[[str], None] = lambda _: None, asks_git: bool = False) -> Code:
    """Packs a folder, without hidden files and caches. Raises ValueError if it cannot be shipped.

    `asks_git` takes executable bits and line ends from Git's index, and not from the file system.
    """
    if not folder.is_dir():
        raise ValueError("no such folder. Give its path from the Pulumi project's folder")
    committed = _committed_files(folder) if asks_git else None
    digest, packed, total, count = hashlib.sha256(), io.BytesIO(), 0, 0
    with gzip.GzipFile(fileobj=packed, mode="wb", mtime=0) as stream, tarfile.open(fileobj=stream, mode="w") as tar:
        for count, (name, path) in enumerate(_files_in(folder, warn), 1):
            stat = path.stat()
            total += stat.st_size
            if total > MAX_UNPACKED_BYTES or count > MAX_FILES:
                raise ValueError(
                    f"the folder holds over {MAX_UNPACKED_BYTES >> 20} MiB or {MAX_FILES} files. {_TOO_BIG}"
                )
            meant = _Committed(bool(stat.st_mode & 0o100)) if committed is None else committed.get(name, _Committed())
            content = path.read_bytes().replace(b"\r\n", b"\n") if meant.has_added_crs else path.read_bytes()
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755 if meant.is_executable else 0o644
            tar.addfile(entry, io.BytesIO(content))
            digest.update(_digested(name, entry.mode, content))
    if not count:
        raise ValueError("the folder has no files to ship")
    if packed.tell() > MAX_PACKED_BYTES:
        raise ValueError(f"packed, it takes {packed.tell():,} bytes; the limit is {MAX_PACKED_BYTES:,}. {_TOO_BIG}")
    return Code(digest.hexdigest(), packed.getvalue())


def unpack(archive: bytes) -> dict[str, tuple[int, bytes]]:
    """Returns each file's mode and content, or nothing if the archive is damaged."""
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as tar:
            return {entry.name: (entry.mode, file.read()) for entry in tar if (file := tar.extractfile(entry))}
    except (tarfile.TarError, OSError, EOFError, zlib.error):
        return {}


def code_in(archive: bytes) -> Code | None:
    """Returns what `read_code` did when it made this archive."""
    files = [_digested(name, *file) for name, file in unpack(archive).items()]
    return Code(hashlib.sha256(b"".join(files)).hexdigest(), archive) if files else None


def _files_in(folder: Path, warn: Callable[[str], None]) -> Iterator[tuple[str, Path]]:
    """Yields each file's name within the folder and its real path, without hidden files and caches.

    The order enters the cluster hash. Raises ValueError for a folder that is endless, or nearly.
    """
    root, budget = Path(realpath(folder)), iter(range(MAX_FOLDERS))

    @cache
    def entries(real: Path) -> list[tuple[str, Path, bool]]:
        return list(_entries(real, root, warn))

    def walk(prefix: str, trail: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
        if len(trail) > MAX_DEPTH:
            top = prefix.partition("/")[0]
            raise ValueError(f"{top} holds folders nested over {MAX_DEPTH} levels deep. Flatten it, or move it out")
        if next(budget, None) is None:
            counted = f"over {MAX_FOLDERS:,} folders, with each link counted in full"
            raise ValueError(f"the folder holds {counted}. Remove the links or folders that the code does not need")
        for name, real, is_folder in entries(trail[-1]):
            if not is_folder:
                yield prefix + name, real
            elif real in trail:
                raise ValueError(f"the link {prefix}{name} leads back to a folder that holds it. Remove the link")
            else:
                yield from walk(f"{prefix}{name}/", (*trail, real))

    return walk("", (root,))


def _digested(name: str, mode: int, content: bytes) -> bytes:
    return os.fsencode(f"{name}\0{mode:o}\0{len(content)}\0") + content


def _entries(folder: Path, root: Path, warn: Callable[[str], None]) -> Iterator[tuple[str, Path, bool]]:
    """Yields the name and real path of each file and folder in a real folder, and whether it is a folder."""
    for path in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if path.name.startswith(".") or path.name in _EXCLUDED or path.suffix == ".pyc":
            continue
        real = Path(realpath(path)) if path.is_symlink() else path
        if not path.exists():
            warn(f"the link {relpath(path, root)} leads nowhere, and is left out. Repair or remove it")
        elif not (real.is_dir() or real.is_file()):
            warn(f"{relpath(path, root)} is a pipe, a socket or a device, and is left out. Move it out of the folder")
        else:
            if folder.is_relative_to(root) and not real.is_relative_to(root):
                shipped = "and what it leads to is shipped to every pod. Copy that in, or remove the link"
                warn(f"the link {relpath(path, root)} leaves the folder, {shipped}")
            yield path.name, real, real.is_dir()
