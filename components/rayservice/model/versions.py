"""Ray's versions, and what each can do."""

import re

Version = tuple[int, int]

NEWEST_KNOWN: Version = (2, 61)
OLDEST_SUPPORTED: Version = (2, 46)
TOKEN_AUTH: Version = (2, 52)
ROCKSDB: Version = (2, 60)
SURGE: Version = (2, 60)


def version_in_tag(image: str) -> str | None:
    """Returns the Ray version that an image's tag starts with, such as 2.61.0 in `ray:2.61.0-py311-gpu`."""
    _, _, tag = image.partition("@")[0].rpartition("/")[2].partition(":")
    match = re.match(r"2\.[0-9]+\.[0-9]+(?![0-9])", tag)
    return match.group() if match else None


def parse_version(text: str) -> Version:
    major, minor = text.split(".")[:2]
    return int(major), int(minor)


def format_version(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def newest_of(ray_version: str, image: str) -> Version:
    """Returns the newer of `rayVersion` and the tag's version, so that a stale `rayVersion` refuses no feature."""
    return max(parse_version(text) for text in (ray_version, version_in_tag(image)) if text)
