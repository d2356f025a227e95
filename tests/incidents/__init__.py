"""Public bug reports, each rebuilt as a change to a small, sound controller."""
