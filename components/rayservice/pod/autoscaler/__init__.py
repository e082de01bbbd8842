"""What runs in the scaler's pod: Ray's autoscaler, and what starts and rebuilds multi-host replicas."""
