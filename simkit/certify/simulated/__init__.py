"""A stand-in for each built-in adapter's service: a module with a function `target`."""
