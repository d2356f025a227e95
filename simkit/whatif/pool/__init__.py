"""The runner-pool what-if."""
