"""The pod that finishes an update if its deployer dies: how the deployer starts it, and what it runs."""
