# make test-systemd   the .deb under real systemd, in an emulated x86-64 machine with no network
# Options for pytest go in SYSTEMD_ARGS, for example: make test-systemd SYSTEMD_ARGS='-k restart'

MACHINE := $(BUILD)/systemd
MACHINE_PACKAGES := mmdebstrap uidmap libarchive-tools qemu-system-x86

.PHONY: test-systemd

# The package is built twice, so that there is a later revision to upgrade to.
test-systemd:
	@.ci/install-packages $(BUILD_PACKAGES) $(MACHINE_PACKAGES)
	@$(MAKE) --no-print-directory -s -j$(JOBS) $(MACHINE)/root.cpio $(MACHINE)/vmlinuz $(MODULES) \
		$(BUILD)/shims/steps.so
	@$(MAKE) --no-print-directory -s -j$(JOBS) deb DEB_FILE=$(MACHINE)/first.deb
	@$(MAKE) --no-print-directory -s deb DEB_FILE=$(MACHINE)/later.deb DEB_REVISION=2
	tests/systemd/boot $(MACHINE) $(BUILD)/modules $(SYSTEMD_ARGS)

$(MACHINE)/root.cpio $(MACHINE)/vmlinuz: tests/systemd/make-image
	@mkdir -p $(@D)
	@echo 'Making $@ (once)'
	@tests/systemd/make-image $@
