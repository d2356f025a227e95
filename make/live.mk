# Tests against real servers, which are installed from conda-forge and listen on loopback.
LIVE = .venv-live
MICROMAMBA ?= micromamba

# The recipe for $(LIVE)/NAME/ready. The packages' programs land in $(LIVE)/NAME/bin.
define conda-install
@command -v $(MICROMAMBA) >/dev/null || { echo "This needs micromamba, to install $(1) from conda-forge. Get it (https://mamba.readthedocs.io), or name yours: make MICROMAMBA=/path/to/micromamba" >&2; exit 2; }
rm -rf $(@D)
$(MICROMAMBA) create --yes --quiet --prefix $(abspath $(@D)) --override-channels --channel conda-forge $(1)
touch $@
endef

.PHONY: test-live

# A test whose server is missing then fails, and is not skipped.
test-live public: export SIMKIT_REQUIRE_PROGRAMS = 1

test-live:: $(VENV)/ready $(LIVE)/kubernetes/ready
	$(BIN)/pytest tests/live/kubernetes

$(LIVE)/kubernetes/ready:
	$(call conda-install,kubernetes-server=1.34 etcd=3.4)

public:: $(VENV)/ready $(LIVE)/kubectl/ready
	$(BIN)/pytest tests/public/test_kubernetes.py

$(LIVE)/kubectl/ready:
	$(call conda-install,kubernetes-client=1.34)
