# ModelExpress's published stubs against simkit serve, and live certification of the weight and
# task adapters: S3 against a real server, the others against simkit serve.
public:: .venv-modelexpress/ready
	.venv-modelexpress/bin/pytest tests/public/test_modelexpress_stubs.py

test-live:: $(VENV)/ready $(LIVE)/s3/ready
	$(BIN)/pytest -n 2 --dist loadfile tests/live/weights

$(LIVE)/s3/ready:
	$(call conda-install,seaweedfs=4.18)
