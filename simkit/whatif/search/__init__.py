"""The optimiser: it finds the cheapest setting within ranges, without running the whole grid."""
