# ModelExpress's published stubs against simkit serve, and the S3 adapter against a real server.
public:: .venv-modelexpress/ready
	.venv-modelexpress/bin/pytest tests/public/test_modelexpress_stubs.py

test-live:: $(VENV)/ready $(LIVE)/s3/ready
	$(BIN)/pytest tests/live/s3

$(LIVE)/s3/ready:
	$(call conda-install,seaweedfs=4.18)
