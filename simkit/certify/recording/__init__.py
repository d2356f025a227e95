"""A live run's exchanges: saved without secrets, and played against the fake."""
