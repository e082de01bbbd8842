"""A service's status, for the stack's outputs and the command line."""
