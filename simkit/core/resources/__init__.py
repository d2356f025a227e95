"""Keeps exactly one live endpoint for each kind and name."""
