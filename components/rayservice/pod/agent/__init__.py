"""The first process of Ray's container, and its helpers."""
