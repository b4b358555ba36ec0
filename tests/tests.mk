# make test         lint; beside it `make check` plain and under each sanitizer, and `make test-seeded`
# make quick        the unit tests and a cross-section of the end-to-end tests; installs nothing
# make check        the unit and end-to-end tests of one build: BUILD=, CC=, SANITIZE=, TESTS=
# make lint         the layer check, clang-format, flake8 and clang-tidy

PYTHON ?= /usr/bin/python3
JOBS ?= $(shell nproc)
TESTS ?= tests/e2e
TEST_PACKAGES := $(BUILD_PACKAGES) libcmocka-dev python3-pytest python3-pytest-xdist \
	python3-pytest-timeout flake8 clang clang-format clang-tidy libclang-rt-dev redis-server \
	nginx-light libnginx-mod-stream haproxy postgresql curl netcat-openbsd wrk openssl promtool \
	logrotate bsdutils iproute2 nftables spin mandoc systemd dpkg-dev git procps \
	nghttp2-client nghttp2-server python3-grpcio python3-websockets python3-redis python3-psycopg2 \
	rsyslog libhttp-parser-dev gnutls-bin default-jdk-headless python3-cryptography lintian bash-completion
# Debian 12 ships promtool inside its prometheus package.
ifeq ($(shell cut -d. -f1 /etc/debian_version 2>/dev/null),12)
TEST_PACKAGES := $(TEST_PACKAGES:promtool=prometheus)
endif

C_FILES = $(shell find daemon tests docs -name '*.[ch]')
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(wildcard tests/unit/test_*.c))
# These compare lulld with another library, which `make quick` does without.
DIFFERENTIAL := $(BUILD)/unit/differential_http1
MODULES := $(patsubst tests/%.c,$(BUILD)/%.so,$(wildcard tests/modules/*.c)) \
	$(patsubst docs/examples/%.c,$(BUILD)/modules/%.so,$(wildcard docs/examples/*.c))
SHIMS := $(patsubst tests/%.c,$(BUILD)/%.so,$(wildcard tests/shims/*.c))
SUBMAKE = $(MAKE) --no-print-directory WERROR=1

.PHONY: test test-builds quick check test-programs lint tidy

# The linters get the time that the tests spend waiting.
test:
	@.ci/install-packages $(TEST_PACKAGES)
	nice -n 19 $(SUBMAKE) lint & $(SUBMAKE) test-builds; status=$$?; wait $$! && exit $$status

test-builds:
	$(SUBMAKE) check BUILD=$(BUILD)/strict
	$(SUBMAKE) check BUILD=$(BUILD)/asan SANITIZE=address,undefined CC=clang
	$(SUBMAKE) check BUILD=$(BUILD)/tsan SANITIZE=thread
	$(SUBMAKE) test-seeded BUILD=$(BUILD)/strict

quick:
	@CC='$(CC)' PYTHON='$(PYTHON)' tests/check-packages
	@$(MAKE) --no-print-directory check RELEASED= DIFFERENTIAL= TESTS='-m quick $(TESTS)'

# The first release, for hand-overs to and from it. A tarball or a shallow clone does without.
RELEASE_COMMIT := 198807a
RELEASED = $(if $(SANITIZE),,$(shell git cat-file -e $(RELEASE_COMMIT) 2>/dev/null && \
	echo $(BUILD)/released/build/lulld))

test-programs: all $(UNIT_TESTS) $(DIFFERENTIAL) $(MODULES) $(SHIMS) $(RELEASED)

$(BUILD)/released/build/lulld:
	@mkdir -p $(BUILD)/released
	git archive $(RELEASE_COMMIT) Makefile daemon | tar -x -C $(BUILD)/released
	$(MAKE) -C $(BUILD)/released BUILD=build WERROR= build/lulld

check:
	@$(MAKE) --no-print-directory -s -j$(JOBS) test-programs
	@set -e; for test in $(UNIT_TESTS) $(DIFFERENTIAL); do $$test; done
	LULLD_BUILD=$(BUILD) LULLD_SANITIZE=$(SANITIZE) $(PYTHON) -m pytest -q -n 6 $(TESTS)

lint:
	$(PYTHON) tests/check_layers.py daemon $(LAYERS)
	clang-format --dry-run --Werror $(C_FILES)
	$(PYTHON) -m flake8 tests
	@$(MAKE) --no-print-directory -s -k -j$(JOBS) --output-sync tidy

# clang-tidy is slow, so a file that has passed is checked again only when it or a header changes.
TIDY_STAMPS := $(patsubst %.c,$(BUILD)/tidy/%.passed,$(filter %.c,$(C_FILES)))
tidy: $(TIDY_STAMPS)

$(BUILD)/tidy/%.passed: %.c .clang-tidy Makefile tests/tests.mk
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) -MM -MP -MT $@ -MF $(@:.passed=.d) $<
	clang-tidy --quiet $< -- $(LANGUAGE) -fno-caret-diagnostics
	@touch $@

-include $(wildcard $(TIDY_STAMPS:.passed=.d))

# A unit test that defines __wrap_NAME, itself or in a header, gets the daemon's calls to NAME.
WRAPS = $(shell $(CC) $(LANGUAGE) -E $< | grep -o '__wrap_\w*' | sort -u | \
	sed 's/__wrap_/-Wl,--wrap=/')

$(BUILD)/unit/%: tests/unit/%.c $(wildcard tests/unit/*.h) $(DAEMON_OBJECTS)
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) $(WRAPS) $(filter-out %.h,$^) $(LDLIBS) -lcmocka -o $@

$(BUILD)/unit/differential_http1: LDLIBS += -lhttp_parser

$(BUILD)/modules/%.so: tests/modules/%.c $(wildcard tests/modules/*.h) daemon/include/lull.h
	@mkdir -p $(@D)
	$(COMPILE) -shared -fPIC $< -o $@

$(BUILD)/modules/%.so: docs/examples/%.c daemon/include/lull.h
	@mkdir -p $(@D)
	$(COMPILE) -shared -fPIC $< -o $@

# Preloaded in front of the C library, so never instrumented.
$(BUILD)/shims/%.so: tests/shims/%.c $(wildcard tests/shims/*.h)
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) $(CFLAGS) -shared -fPIC $< -ldl -o $@

-include tests/chaos/chaos.mk tests/fuzz/fuzz.mk tests/model/model.mk tests/systemd/systemd.mk
