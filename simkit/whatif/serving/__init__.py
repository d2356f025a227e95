"""The inference-serving what-if."""
