test-live:: $(LIVE)/actionlint/ready
	$(LIVE)/actionlint/bin/actionlint docs/examples/simkit.yml

$(LIVE)/actionlint/ready:
	$(call conda-install,actionlint)
