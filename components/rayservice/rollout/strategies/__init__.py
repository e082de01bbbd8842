"""The phases that only one strategy has."""
