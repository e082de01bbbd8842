"""What observations mean: findings, capacity and drift. No I/O."""
