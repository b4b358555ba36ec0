# make chaos          the ledger: ROUNDS (200) random rounds from SEED (random), up to LANES (64) at
#                     a time, until FAILURES (5) have failed; also KIND=, BUILD=, CC=, SANITIZE=. A
#                     round that fails prints how to replay it. With PROGRESS=FILE, JOBS processes
#                     share the rounds, and a second run skips those that the file has.
# make chaos-mutants  the ledger must fail without each safeguard in mutants.py, or those in MUTANTS=
# make soak           MINUTES (20) of mixed load, reloads and upgrades; memory and descriptors flat
# make faults         every site of tests/e2e/faults/test_failed_calls.py
# make test-seeded    a short seeded ledger, then `fuzz-short` and `model`
#
# Each kind of round has a plan.py that draws it, and a checks.py that holds what its clients and
# upstreams recorded against lulld's log, report and exit status. The kind `plain` is in this folder,
# and `proxying` and `sharing` have their own. docs/guarantees.md says what each draws.

ROUNDS ?= 200
LANES ?= 64
FAILURES ?= 5
MINUTES ?= 20
CHAOS_PROGRAMS := $(BUILD)/lulld $(BUILD)/lullctl $(BUILD)/modules/unruly.so \
	$(BUILD)/modules/miniredis.so $(BUILD)/chaos/clerk.so $(BUILD)/chaos/fanout.so $(RELEASED)
CHAOS_PYTHON = LULLD_BUILD=$(BUILD) LULLD_SANITIZE=$(SANITIZE) PYTHONPATH=tests $(PYTHON) -B
CHAOS_SEED = $(if $(SEED),--seed $(SEED))

.PHONY: chaos chaos-programs chaos-mutants chaos-mutant soak faults test-seeded

chaos-programs: $(CHAOS_PROGRAMS)

chaos: chaos-programs
	$(CHAOS_PYTHON) tests/chaos/chaos.py $(CHAOS_SEED) --rounds $(ROUNDS) --lanes $(LANES) \
		--failures $(FAILURES) $(if $(KIND),--kind $(KIND)) \
		$(if $(PROGRESS),--progress $(PROGRESS) --jobs $(JOBS))

chaos-mutants: chaos-programs
	MAKE='$(MAKE)' $(CHAOS_PYTHON) tests/chaos/mutants.py $(MUTANTS)

# For mutants.py: the sources in the folder MUTANT stand in for their objects.
MUTATED = $(wildcard $(MUTANT)/daemon/*/*.c)
chaos-mutant:
	$(COMPILE) -O0 -w -fvisibility=hidden -rdynamic $(MUTATED) $(BUILD)/daemon/main.o \
		$(filter-out $(MUTATED:$(MUTANT)/%.c=$(BUILD)/%.o),$(DAEMON_OBJECTS)) $(LDLIBS) \
		-o $(MUTANT)/lulld

soak: chaos-programs
	$(CHAOS_PYTHON) tests/chaos/soak.py $(CHAOS_SEED) --minutes $(MINUTES)

faults:
	LULLD_FAULT_STRIDE=1 $(SUBMAKE) check TESTS=tests/e2e/faults/test_failed_calls.py

test-seeded:
	$(SUBMAKE) chaos SEED=1 ROUNDS=120
	$(SUBMAKE) fuzz-short
	$(SUBMAKE) model

$(BUILD)/chaos/%.so: tests/chaos/%.c tests/modules/common.h daemon/include/lull.h
	@mkdir -p $(@D)
	$(COMPILE) -shared -fPIC $< -o $@
