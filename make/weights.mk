# ModelExpress's published stubs against simkit serve, and the S3 adapter against a real server.
public:: .venv-modelexpress/ready
	.venv-modelexpress/bin/pytest tests/public/test_modelexpress_stubs.py
