"""Ray's messages and logs, made fit to be quoted."""

import re

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
# A frame of Ray, or of what it calls the user's code through, with the lines that quote its source.
_INNER_FRAME = re.compile(
    r'^( *)File "(?:<frozen [^"]*|[^"]*/(?:site-packages/(?:ray|anyio|click)|concurrent|importlib|asyncio)/[^"]*)".*\n'
    r"(?:\1 +.*\n)*",
    re.MULTILINE,
)


def without_colours(text: str) -> str:
    return _COLOURS.sub("", text)


def without_inner_frames(traceback: str) -> str:
    return _INNER_FRAME.sub("", traceback)
