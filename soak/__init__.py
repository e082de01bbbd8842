"""`./dev soak`. Seeded random updates and faults on one service, under one load that never retries."""
