"""The type and format number of the dynamic providers' properties."""

from typing import Any

FORMAT = 1

Props = dict[str, Any]
