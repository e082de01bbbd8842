"""The phases that every strategy shares, and what they are made of."""
