"""Moves a service from what the cluster has to what the plan asks. Start with `machine`.

This package imports no client, and runs on Python 3.10 with what `ray[serve]` installs, so that it can run in a pod.
"""
