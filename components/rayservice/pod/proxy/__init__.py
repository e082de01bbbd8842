"""What runs inside Serve's proxy, to count requests and drain connections."""
