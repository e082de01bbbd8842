"""The data that is stored in the cluster or observed there."""
