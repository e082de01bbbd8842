"""What runs inside Serve's controller."""
