"""The stand-in for values that a preview does not know."""

UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
"""May stand anywhere in a raw config. Pulumi's engine reads this text the same way."""

UNKNOWN_SERVE = {"applications": [{"import_path": f"{UNKNOWN}:app"}]}
"""Stands for a whole Serve config that is not known, or could not be read."""
