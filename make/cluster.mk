# A real Dask scheduler and two workers.
test-live:: $(VENV)/ready
	$(BIN)/pytest tests/live/cluster
