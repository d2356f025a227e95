"""The user's own rule for how many machines to keep: a function, or an unmodified daemon."""
