"""The deterministic machine: clock, scheduler, processes, threads and disk. Private."""
