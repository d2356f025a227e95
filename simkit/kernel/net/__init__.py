"""The simulated network: pipes, sockets, names and TLS. Nothing here opens anything real."""
