# `make bench` measures lulld beside its peers; docs/benchmark.md gives the method.
# Options go in BENCH_ARGS, for example: make bench BENCH_ARGS='proxy-bulk --rounds 7'

BENCH_SOURCE := tests/benchmark/programs
BENCH_BUILD := $(BUILD)/bench
BENCH_PACKAGES := default-jdk-headless haproxy libnetty-java libnginx-mod-http-echo \
	libnginx-mod-stream linux-perf nginx-light openssl pgbouncer postgresql procps python3 \
	python3-grpcio python3-psycopg2 python3-redis python3-urllib3 python3-websockets redis-server wrk
BENCH_JARS := /usr/share/java/netty-common.jar:/usr/share/java/netty-buffer.jar
BENCH_JARS := $(BENCH_JARS):/usr/share/java/netty-transport.jar
BENCH_COMPILE = $(CC) -std=c11 -D_GNU_SOURCE $(CFLAGS) $(WARNINGS) -o $@ $(filter %.c,$^)

.PHONY: bench bench-programs

# The second make starts only once the packages that it compiles against are there.
bench:
	@.ci/install-packages $(BUILD_PACKAGES) $(BENCH_PACKAGES)
	@$(MAKE) --no-print-directory -s bench-programs all $(BUILD)/modules/unruly.so
	/usr/bin/python3 -B tests/benchmark/run.py --build $(BUILD) $(BENCH_ARGS)

bench-programs: $(addprefix $(BENCH_BUILD)/,floor load unpaced.so NettyEcho.class)

$(BENCH_BUILD)/floor: $(addprefix $(BENCH_SOURCE)/,floor.c common.c common.h) | $(BENCH_BUILD)
	$(BENCH_COMPILE)

$(BENCH_BUILD)/load: $(addprefix $(BENCH_SOURCE)/,load.c client.c client.h common.c common.h \
		meter.c meter.h options.c options.h) | $(BENCH_BUILD)
	$(BENCH_COMPILE)

$(BENCH_BUILD)/unpaced.so: $(BENCH_SOURCE)/unpaced.c | $(BENCH_BUILD)
	$(BENCH_COMPILE) -shared -fPIC

$(BENCH_BUILD)/NettyEcho.class: $(BENCH_SOURCE)/NettyEcho.java | $(BENCH_BUILD)
	javac -d $(BENCH_BUILD) -cp $(BENCH_JARS) $<

$(BENCH_BUILD):
	mkdir -p $@
