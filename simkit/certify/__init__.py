"""Proves that an adapter keeps its ports' contracts, safely enough for a paid account."""
