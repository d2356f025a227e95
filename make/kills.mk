# The resource manager and the submitter, killed 200 times each. It prints what the kills left.
test-live:: $(VENV)/ready
	$(BIN)/pytest -rP tests/live/kills
