"""Child processes. Each is one more simulated process, and nothing real is ever executed."""
