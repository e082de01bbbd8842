"""Which keys each part of a config has, and a walk that checks data against them.

A *kind* is text: a scalar's name from `scalars.py`, choices as `A|B`, `[kind]` for a list, `{kind}` for a mapping with
free keys, or the name of a structure. A *table* gives the kind of each key of each structure. There a kind may end in
`!` if the key is required, or in `?` if null means something other than leaving the key out.
"""

from collections.abc import Mapping

Table = Mapping[str, Mapping[str, str]]


def bare(kind: str) -> str:
    return kind.rstrip("!?")
