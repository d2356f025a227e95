# pydo, as published, against `simkit serve` and under `simkit probe`. One case needs curl.
public:: .venv-pydo/ready
	.venv-pydo/bin/pytest tests/public/test_pydo.py

.venv-pydo/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) -c constraints.txt -e . pydo==0.44.0 azure-core==1.41.0
	touch $@
