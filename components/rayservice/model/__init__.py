"""The config's types, units and versions."""
