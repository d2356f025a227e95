# simloom, simloop and seedloop need Python 3.12: make bench PYTHON=python3.12
PEERS = detangle==0.1.0 $(patsubst %,'%; python_version >= "3.12"',simloom==0.5.0 simloop==0.2.2 seedloop==0.4.1)
SUBJECTS = scenarios/public

.PHONY: bench mutants

bench: .venv-bench/ready $(VENV)/ready .venv-tetra-0.24.0/ready .venv-modelexpress/ready .venv-runpod-flash/ready
	.venv-bench/bin/python benchmarks/peers.py
	$(BIN)/python benchmarks/ablation.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/catching.py
	.venv-tetra-0.24.0/bin/python benchmarks/catching.py --subject $(SUBJECTS)/tetra_rp_subject.py:TetraSubject
	.venv-runpod-flash/bin/python benchmarks/catching.py --subject $(SUBJECTS)/runpod_flash_subject.py:FlashSubject
	.venv-modelexpress/bin/python benchmarks/catching.py --subject $(SUBJECTS)/modelexpress_subject.py:ModelExpressSubject

.venv-bench/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) -c constraints.txt -e . $(PEERS)
	touch $@

mutants: .venv-mutants/ready
	.venv-mutants/bin/python benchmarks/mutants.py

.venv-mutants/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) -c constraints.txt -e . cosmic-ray==8.9.0
	touch $@
