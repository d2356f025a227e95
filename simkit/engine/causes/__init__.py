"""Works out from a failing run what its root cause is, and what to show of it."""
