"""The submit-queue what-if."""
