# make fuzz         each libFuzzer target for FUZZ_SECONDS (600), JOBS (one for each CPU) at a time
# make fuzz-NAME    one of them
# make fuzz-short   each for a fixed number of inputs, from a fixed seed
# A failing input is left in $(BUILD)/fuzz/; give its path to the target's program to run it again.

FUZZ_SECONDS ?= 600
FUZZ_LIMIT = -max_total_time=$(FUZZ_SECONDS)
FUZZ_BUILD := $(BUILD)/fuzz
FUZZERS := $(basename $(notdir $(wildcard tests/fuzz/*.c)))

.PHONY: fuzz fuzz-short fuzzers

fuzz:
	@$(MAKE) --no-print-directory -k -j$(JOBS) $(FUZZERS:%=fuzz-%)

fuzz-short:
	@rm -rf $(FUZZ_BUILD)/corpus
	@$(MAKE) --no-print-directory fuzz FUZZ_LIMIT='-seed=1 -runs=20000'

fuzzers:
	@$(MAKE) --no-print-directory -s BUILD=$(FUZZ_BUILD) CC=clang CFLAGS='-O1 -g' \
		SANITIZE=address,undefined,fuzzer-no-link $(FUZZERS:%=$(FUZZ_BUILD)/fuzzers/%)

# Leaks are looked for once, at exit, rather than after each input.
fuzz-%: tests/fuzz/%.seeds fuzzers
	@mkdir -p $(FUZZ_BUILD)/corpus/$*
	@n=0; while IFS= read -r seed; do \
		n=$$((n + 1)); printf %b "$$seed" >$(FUZZ_BUILD)/corpus/$*/seed-$$n; done <$<
	@ASAN_OPTIONS=quarantine_size_mb=16 \
		$(FUZZ_BUILD)/fuzzers/$* $(FUZZ_LIMIT) -timeout=20 -rss_limit_mb=256 -detect_leaks=0 \
		-artifact_prefix=$(FUZZ_BUILD)/$*- \
		$(FUZZ_BUILD)/corpus/$* 2>$(FUZZ_BUILD)/$*.log || \
		{ tail -n 60 $(FUZZ_BUILD)/$*.log; exit 1; }
	@echo "fuzz $*: $$(tail -n 1 $(FUZZ_BUILD)/$*.log)"

$(BUILD)/fuzzed.a: $(DAEMON_OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/fuzzers/%: tests/fuzz/%.c $(wildcard tests/fuzz/*.h) tests/unit/player.h \
		tests/unit/tls_peer.h $(BUILD)/fuzzed.a
	@mkdir -p $(@D)
	$(COMPILE) -fsanitize=fuzzer $(LDFLAGS) $(filter-out %.h,$^) $(LDLIBS) -o $@
