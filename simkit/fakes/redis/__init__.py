"""A Redis server on the run's sockets. fakeredis, which is an extra, carries out the commands."""
