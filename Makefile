PYTHON ?= python3
MICROMAMBA ?= micromamba
VENV ?= .venv
BIN = $(VENV)/bin
LIVE = .venv-live
PIP_INSTALL = -m pip install --quiet --disable-pip-version-check -c constraints.txt
# For the many environments of published programs, which pip takes three times as long to make.
UV = .venv-uv/bin/uv
UV_INSTALL = $(UV) pip install --quiet --system-certs --python $(@D)/bin/python
# A confined process cannot write bytecode, so each would compile what it imports anew.
COMPILED = --compile-bytecode
CONDA_CREATE = $(MICROMAMBA) create --yes --quiet --override-channels --channel conda-forge
SOAK_RUNS ?= 20000
# Each of these folders of tests has a target of its own.
SLOW = confinement live manual planted public

# Without bytecode, each of the many processes that the tests start compiles simkit anew. A confined
# one cannot write it.
unexport PYTHONDONTWRITEBYTECODE
# A test whose server is missing then fails, and is not skipped.
test-live public public-tools: export SIMKIT_REQUIRE_PROGRAMS = 1

.PHONY: run test lint docs manual planted confinement newest-python public public-full test-live
.PHONY: environments public-environments public-tools certificates adapter-mutants
.PHONY: bench ec2-speed incidents mutants soak determinism whatif-speed whatif-accuracy whatif-optimiser

# Checks

run: $(VENV)/ready
	$(BIN)/simkit check

test: $(VENV)/ready
	$(BIN)/pytest -n auto $(SLOW:%=--ignore tests/%)

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the manual's tables from the code.
docs: $(VENV)/ready
	$(BIN)/python docs/generate.py

manual: $(VENV)/ready
	$(BIN)/pytest -n auto tests/manual

# With nice, so that it can use the time for which `make public-tools` only waits.
planted: $(VENV)/ready
	nice -n 19 $(BIN)/pytest -n auto tests/planted

# Every way out of a run, as root and as an ordinary user. That user must be able to read the
# interpreter, so it is installed in a temporary folder, with PostgreSQL beside it.
confinement: micromamba
	folder=$$(mktemp -d) && trap 'rm -rf $$folder' EXIT && chmod 755 $$folder && \
	$(CONDA_CREATE) --prefix $$folder/env python=3.11 pip postgresql=16 && \
	$$folder/env/bin/python $(PIP_INSTALL) -c constraints-dev.txt . \
		'psycopg[binary]' pycurl safetensors pytest-cov pytest-timeout pytest-xdist && \
	$$folder/env/bin/pytest -n auto tests/confinement

# The parts that reach into the interpreter, on the newest Python that simkit supports.
newest-python: $(LIVE)/python/ready
	$(LIVE)/python/bin/python $(PIP_INSTALL) -c constraints-dev.txt -e . pytest-xdist
	$(LIVE)/python/bin/pytest -n auto \
		$(patsubst %,tests/kernel/test_%.py,images libraries loop switches threads)

# Published clients and controllers, unmodified, each in an environment of its own.
public-environments: $(VENV)/ready $(LIVE)/kubectl/ready .venv-modelexpress/ready \
		.venv-pydo/ready .venv-runpod-flash/ready .venv-tetra-0.6.0/ready \
		.venv-tetra-0.24.0/ready .venv-clients/ready .venv-dstack/ready .venv-skypilot/ready

public: public-environments
	.venv-clients/bin/pytest tests/public/clients
	.venv-dstack/bin/pytest tests/public/dstack
	.venv-skypilot/bin/pytest tests/public/skypilot
	.venv-modelexpress/bin/pytest tests/public/test_modelexpress.py tests/public/test_modelexpress_stubs.py
	.venv-pydo/bin/pytest tests/public/test_pydo.py
	.venv-runpod-flash/bin/pytest tests/public/runpod
	.venv-tetra-0.6.0/bin/pytest tests/public/test_tetra_rp.py
	.venv-tetra-0.24.0/bin/pytest tests/public/test_tetra_rp.py
	.venv-tetra-0.24.0/bin/pytest tests/public/runpod/test_frameworks.py
	$(BIN)/pytest tests/public/test_kubernetes.py

# Published command-line tools under `simkit probe`, one at a time, since a probe counts on every core.
TOOLS = $(patsubst %,$(LIVE)/%/ready,kubectl node python-tools tofu)
public-tools: $(VENV)/ready $(TOOLS)
	$(BIN)/pytest --durations 0 tests/public/tools

# The launchers at the suite's default budget, which takes hours. Each leaves a report in
# reports/latest/public. Findings (exit 1) are expected: reports/ lists those that are confirmed.
LAUNCHERS = clients/kopf_subject.py:Operator \
	$(patsubst %,skypilot/skypilot_subjects.py:On%,Aws DigitalOcean Lambda RunPod Vast) \
	dstack/dstack_subject.py:Dstack
public-full: .venv-clients/ready .venv-dstack/ready .venv-skypilot/ready
	home=$$(mktemp -d) && trap 'rm -rf $$home' EXIT && for launcher in $(LAUNCHERS); do \
		env -i PATH=$$PATH HOME=$$home SKYPILOT_DISABLE_USAGE_COLLECTION=1 VASTAI_NO_UPDATE_CHECK=1 \
			.venv-$${launcher%/*}/bin/simkit check launch-teardown --no-saved $(CHECK_FLAGS) \
			--subject scenarios/public/$${launcher#*/} --out reports/latest/public/$${launcher#*:}; \
		[ $$? -le 1 ] || exit 1; \
	done

# Real processes and servers on loopback: `simkit serve`, Dask, kills, kube-apiserver and SeaweedFS.
SERVERS = $(patsubst %,$(LIVE)/%/ready,kubernetes s3 actionlint)
test-live: $(VENV)/ready $(SERVERS)
	$(BIN)/pytest -n 2 tests/live/serve
	$(BIN)/pytest tests/live/cluster
	$(BIN)/pytest -rP tests/live/kills
	$(BIN)/pytest tests/live/kubernetes
	$(BIN)/pytest -n 2 --dist loadfile tests/live/weights
	$(LIVE)/actionlint/bin/actionlint docs/examples/simkit.yml

# Those against real servers come from the tests that start the servers.
FRESH = reports/latest/certificates
certificates: $(VENV)/ready $(LIVE)/kubernetes/ready $(LIVE)/s3/ready
	rm -rf $(FRESH)
	$(BIN)/simkit certify s3 --out $(FRESH)/s3-fake-moto
	$(BIN)/simkit certify scenarios/examples/tiny_cloud.py:TinyCloud --out $(FRESH)/tiny-cloud-fake
	SIMKIT_CERTIFICATES=$(abspath $(FRESH)) $(BIN)/pytest \
		tests/live/kubernetes/test_certificate.py tests/live/weights/test_s3.py
	for folder in $(FRESH)/*; do for kind in json html; do \
		cp $$folder/certificate-*.$$kind reports/certificates/$${folder##*/}.$$kind || exit 1; \
	done; done

# Measurements

# Three of the peers need Python 3.12: make bench PYTHON=python3.12
bench: $(VENV)/ready .venv-bench/ready .venv-modelexpress/ready .venv-runpod-flash/ready \
		.venv-tetra-0.24.0/ready
	.venv-bench/bin/python benchmarks/peers.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/catching.py
	$(BIN)/python benchmarks/real_bugs.py
	.venv-tetra-0.24.0/bin/python benchmarks/real_bugs.py tetra-rp
	.venv-runpod-flash/bin/python benchmarks/real_bugs.py runpod-flash
	.venv-modelexpress/bin/python benchmarks/real_bugs.py modelexpress

ec2-speed: $(VENV)/ready
	$(BIN)/python benchmarks/ec2_speed.py

incidents: $(VENV)/ready
	$(BIN)/python benchmarks/incidents.py
	$(BIN)/python benchmarks/incidents.py --fixed --seeds 1

mutants: .venv-mutants/ready
	.venv-mutants/bin/python benchmarks/mutants.py

adapter-mutants: $(VENV)/ready
	$(BIN)/python benchmarks/adapter_mutants.py

soak: $(VENV)/ready
	$(BIN)/python benchmarks/soak.py --runs $(SOAK_RUNS)

determinism: $(VENV)/ready
	$(BIN)/python benchmarks/determinism.py

whatif-speed: .venv-ciw/ready
	.venv-ciw/bin/python benchmarks/whatif_speed.py

# With POD_TRACE=path/to/openb_pod_list_default.csv it replays Alibaba's pods too.
whatif-accuracy: $(VENV)/ready
	$(BIN)/python benchmarks/whatif_accuracy.py $(if $(POD_TRACE),--trace '$(POD_TRACE)')

whatif-optimiser: $(VENV)/ready
	OPENBLAS_NUM_THREADS=1 $(BIN)/python benchmarks/whatif_optimiser.py $(if $(POD_TRACE),--trace '$(POD_TRACE)')

# Environments

environments: public-environments $(TOOLS) $(SERVERS) $(LIVE)/python/ready

$(VENV)/ready: pyproject.toml constraints.txt constraints-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "simkit needs Python 3.11 or later; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python $(PIP_INSTALL) -c constraints-dev.txt -e '.[dev]'
	$(BIN)/python -m compileall -q simkit
	touch $@

PIP_bench = detangle==0.1.0 $(patsubst %,'%; python_version >= "3.12"',simloom==0.5.0 simloop==0.2.2 seedloop==0.4.1)
PIP_ciw = ciw==3.2.7
PIP_clients = aiobotocore==3.11.0 apache-libcloud==3.9.1 boto3==1.44.23 kopf==1.45.2 vastai==1.9.1
PIP_dstack = 'dstack[server,aws]==0.22.5' 'sentry-sdk<3'
PIP_modelexpress = grpcio 'protobuf>=5.27.2,<7'
PIP_mutants = cosmic-ray==8.9.0
PIP_pydo = pydo==0.44.0 azure-core==1.41.0
PIP_runpod-flash = runpod-flash==1.21.0 runpod==1.12.0
PIP_skypilot = 'skypilot[aws,runpod,lambda,vast,do]==0.14.3' vastai-sdk==1.9.1
PIP_tetra-0.6.0 = tetra-rp==0.6.0
PIP_tetra-0.24.0 = tetra-rp==0.24.0
# Its own dependencies include torch, which the code under test does not need.
NO_DEPS_modelexpress = modelexpress==0.7.0

CONDA_actionlint = actionlint
CONDA_kubectl = kubernetes-client=1.34
CONDA_kubernetes = kubernetes-server=1.34 etcd=3.4
CONDA_python = python=3.14 pip
CONDA_node = nodejs=20
CONDA_tofu = opentofu=1.11 terraform-provider-digitalocean=1.20
CONDA_s3 = seaweedfs=4.18

$(LIVE)/%/ready: | micromamba
	rm -rf $(@D)
	$(CONDA_CREATE) --prefix $(abspath $(@D)) $(CONDA_$*)
	touch $@

# These are apart from simkit, so a probe runs them as real processes. Ansible's collections are
# too many to compile.
$(LIVE)/python-tools/ready: | $(UV)
	$(PYTHON) -m venv --without-pip $(@D)
	$(UV_INSTALL) $(COMPILED) ansible-core==2.19.15 awscli==1.46.3 vastai==1.9.1
	$(UV_INSTALL) --no-deps ansible==12.3.0
	touch $@

.venv-%/ready: pyproject.toml constraints.txt | $(UV)
	$(PYTHON) -m venv --without-pip $(@D)
	$(if $(NO_DEPS_$*),$(UV_INSTALL) --no-deps $(NO_DEPS_$*))
	$(UV_INSTALL) $(COMPILED) -c constraints.txt -e . $(PIP_$*)
	touch $@

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/python $(PIP_INSTALL) uv==0.14.0

.PHONY: micromamba
micromamba:
	@command -v $(MICROMAMBA) >/dev/null || { echo "This needs micromamba, to install servers from conda-forge. Get it (https://mamba.readthedocs.io), or name yours: make MICROMAMBA=/path/to/micromamba" >&2; exit 2; }
