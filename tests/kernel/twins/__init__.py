"""Programs that run both in a run and for real. Each function `case_*` returns what it saw."""
