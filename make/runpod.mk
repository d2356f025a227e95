# RunPod's published clients. Each of the two frameworks installs the runpod SDK with it.
public:: .venv-runpod-flash/ready .venv-tetra-0.24.0/ready
	.venv-tetra-0.24.0/bin/pytest tests/public/runpod/test_frameworks.py
	.venv-runpod-flash/bin/pytest tests/public/runpod

.venv-runpod-flash/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) -c constraints.txt -e . runpod-flash==1.21.0 runpod==1.12.0
	touch $@
