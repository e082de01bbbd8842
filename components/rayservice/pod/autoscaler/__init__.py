"""What runs in the scaler's pod: Ray's autoscaler, with Deployments as its node provider."""
