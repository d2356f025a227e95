"""The model of a cluster: pools of machines, a queue, and what they cost."""
