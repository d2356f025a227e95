.PHONY: whatif-speed whatif-accuracy

whatif-speed: .venv-ciw/ready
	.venv-ciw/bin/python benchmarks/whatif_speed.py

# With POD_TRACE=path/to/openb_pod_list_default.csv it replays Alibaba's pods too.
whatif-accuracy: $(VENV)/ready
	$(BIN)/python benchmarks/whatif_accuracy.py $(if $(POD_TRACE),--trace '$(POD_TRACE)')

.venv-ciw/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) -c constraints.txt -e . ciw==3.2.7
	touch $@
