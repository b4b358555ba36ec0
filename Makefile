# make              build/lulld and build/lullctl
# make run          install nc and what the build needs, build, and serve echo on 127.0.0.1:7007
# make quick        the unit tests and a cross-section of the end-to-end tests (tests/tests.mk)
# make test         the linters and every test (tests/tests.mk)
# make install      also uninstall, dist and deb (conf/packaging/packaging.mk)
# make bench        lulld beside Netty, HAProxy and nginx (tests/benchmark/bench.mk)

VERSION := 1.1.0
BUILD ?= build
CFLAGS ?= -O2 -g

BUILD_PACKAGES := gcc libc6-dev pkg-config libuv1-dev libconfig-dev libsystemd-dev libssl-dev
LIBRARIES := libuv libconfig libsystemd openssl

WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Wformat=2 -Wstrict-prototypes -Wvla \
	$(if $(WERROR),-Werror)
LARGE_FILES := -D_FILE_OFFSET_BITS=64
LANGUAGE = -std=gnu11 -D_GNU_SOURCE $(LARGE_FILES) -DLULLD_VERSION='"$(VERSION)"' \
	-Idaemon -Idaemon/include $(shell pkg-config --cflags $(LIBRARIES))
INSTRUMENT := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(INSTRUMENT) -pthread $(CPPFLAGS) $(CFLAGS)
# Binding a symbol lazily spills the vector registers, which may hold TLS keys, onto the stack.
LINK = $(CC) $(INSTRUMENT) -pthread -Wl,-z,now $(CFLAGS) $(LDFLAGS)
LDLIBS = $(shell pkg-config --libs $(LIBRARIES)) -ldl

objects = $(patsubst %.c,$(BUILD)/%.o,$(wildcard $(addsuffix /*.c,$(addprefix daemon/,$(1)))))
BASE_OBJECTS := $(call objects,base)
# Bottom to top: each folder uses only those before it, which `make lint` checks.
LAYERS := base loop tls config protocol io service channel proxy module builtin boss handover \
	process lifecycle control
DAEMON_OBJECTS := $(call objects,$(LAYERS))
CLIENT_OBJECTS := $(call objects,lullctl) $(BUILD)/daemon/control/request.o

.PHONY: all run clean
all: $(BUILD)/lulld $(BUILD)/lullctl

# Everything is hidden but lull.h, which -rdynamic offers to modules.
$(BUILD)/daemon/%.o: daemon/%.c Makefile
	@mkdir -p $(@D)
	$(COMPILE) -fvisibility=hidden -MMD -MP -c $< -o $@

$(BUILD)/lulld: $(BUILD)/daemon/main.o $(DAEMON_OBJECTS)
	$(LINK) -rdynamic $^ $(LDLIBS) -o $@

$(BUILD)/lullctl: $(CLIENT_OBJECTS) $(BASE_OBJECTS)
	$(LINK) $^ -o $@

run:
	@.ci/install-packages $(BUILD_PACKAGES) netcat-openbsd
	@echo 'Building...'
	@$(MAKE) --no-print-directory -s all
	@mkdir -p $(BUILD)/conf.d
	@{ echo 'pid_file = "$(BUILD)/lulld.pid";'; \
	   sed 's|/run/lulld/|$(BUILD)/|' conf/lulld.conf; } >$(BUILD)/run.conf
	@echo 'In another terminal, try `nc 127.0.0.1 7007`,' \
		'`$(BUILD)/lullctl -s $(BUILD)/control status` and `kill -15 $$(cat $(BUILD)/lulld.pid)`.'
	@exec $(BUILD)/lulld --config $(BUILD)/run.conf

clean:
	rm -rf $(BUILD)

-include $(wildcard $(BUILD)/daemon/*.d $(BUILD)/daemon/*/*.d)
-include conf/packaging/packaging.mk
-include tests/tests.mk
-include tests/benchmark/bench.mk
