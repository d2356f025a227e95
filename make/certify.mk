CERTIFICATES = reports/certificates
SIMULATED = runpod digitalocean amd kubernetes task-add modelexpress s3 folder
FRESH = reports/latest/certificates

.PHONY: certificates

test-live:: $(VENV)/ready
	$(BIN)/pytest -n 2 tests/live/serve

# The live certificates come from the tests that start the servers. Ledgers are not published.
certificates: $(VENV)/ready
	rm -rf $(FRESH)
	for name in $(SIMULATED); do \
		$(BIN)/simkit certify $$name --out $(FRESH)/$$name-simulated || exit 1; \
	done
	$(BIN)/simkit certify scenarios/examples/tiny_cloud.py:TinyCloud --out $(FRESH)/tiny-cloud-simulated
	SIMKIT_CERTIFICATES=$(abspath $(FRESH)) $(MAKE) test-live
	rm -rf $(CERTIFICATES)
	mkdir -p $(CERTIFICATES)
	for folder in $(FRESH)/*; do for kind in json html; do \
		cp $$folder/certificate-*.$$kind $(CERTIFICATES)/$${folder##*/}.$$kind || exit 1; \
	done; done
