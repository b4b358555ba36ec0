/*
 * The load generator: one turn of one load against a server on 127.0.0.1 (see options.h).
 *
 * It opens the connections, measures one window, waits for the replies still owed and prints the
 * result. It exits with status 1 if a byte is wrong, a connection fails or the server stalls.
 */
#include "client.h"
#include "common.h"
#include "meter.h"
#include "options.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum {
    MAX_EVENTS = 256,
    RUN_IN_MS = 20,
    STALL_MS = 10000,
    /* Requests start at different places in the noise, so a misdelivered reply does not match. */
    NOISE_OFFSETS = 4093,
};

static const uint32_t TIMER_KEY = UINT32_MAX;

struct load {
    struct options options;
    struct meter meter;
    struct client *clients;
    char *noise;
    int epoll_fd;
    bool flat_out; /* a reply is followed at once by the next request */
    uint64_t begun;
    uint64_t completed;
    uint64_t now_ns;
    uint64_t progressed_ns;
};

static char *make_noise(const struct options *options)
{
    size_t size_bytes = options->request_bytes + NOISE_OFFSETS;
    unsigned char *noise = common_allocate(size_bytes, 1);
    uint64_t state = 1;
    for (size_t i = 0; i < size_bytes; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U; /* Knuth's MMIX generator */
        noise[i] = (unsigned char)(options->spool ? 'a' + (state >> 60U) : state >> 56U);
    }
    if (options->spool) {
        noise[options->request_bytes - 1] = '\n';
    }
    return (char *)noise;
}

static void connect_client(struct load *load, uint32_t index)
{
    load->clients[index].fd = common_connect(load->options.port);
    common_watch(load->epoll_fd, EPOLL_CTL_ADD, load->clients[index].fd,
                 EPOLLIN | EPOLLOUT | EPOLLET, index);
}

static void begin_exchange(struct load *load, uint32_t index)
{
    struct span request = {load->noise, load->options.request_bytes};
    struct span reply = {"ok\n", 3};
    if (!load->options.spool) {
        request.bytes += load->begun % NOISE_OFFSETS;
        reply = request;
    }
    load->begun++;
    client_begin(&load->clients[index], request, reply);
}

static void on_reply(struct load *load, uint32_t index)
{
    struct client *client = &load->clients[index];
    load->completed++;
    load->progressed_ns = load->now_ns;
    if (client->due_ns != 0) {
        meter_record_latency(&load->meter, meter_now_ns() - client->due_ns);
    }
    if (load->options.reconnect) {
        close(client->fd);
        connect_client(load, index);
    }
    if (load->flat_out) {
        begin_exchange(load, index);
    }
}

static void poll_once(struct load *load)
{
    struct epoll_event events[MAX_EVENTS];
    int count = epoll_wait(load->epoll_fd, events, MAX_EVENTS, STALL_MS);
    load->now_ns = meter_now_ns();
    for (int i = 0; i < count; i++) {
        uint32_t key = events[i].data.u32;
        if (key != TIMER_KEY && client_advance(&load->clients[key], events[i].events)) {
            on_reply(load, key);
        }
    }
    if (load->now_ns - load->progressed_ns >= (uint64_t)STALL_MS * NS_PER_MS) {
        common_fail("the server stopped answering");
    }
}

static void await_replies(struct load *load)
{
    while (load->completed < load->begun) {
        poll_once(load);
    }
}

/* One at a time, so that thousands of connections cannot overflow the accept queue. */
static void open_connections(struct load *load)
{
    for (uint32_t i = 0; i < load->options.connections; i++) {
        connect_client(load, i);
        begin_exchange(load, i);
        await_replies(load);
    }
}

static void poll_for(struct load *load, uint64_t duration_ms)
{
    uint64_t end_ns = meter_now_ns() + duration_ms * NS_PER_MS;
    uint64_t completed_before = load->completed;
    do {
        poll_once(load);
    } while (load->now_ns < end_ns &&
             load->completed - completed_before < load->options.max_round_trips);
}

static void measure_flat_out(struct load *load)
{
    load->flat_out = true;
    for (uint32_t i = 0; i < load->options.connections; i++) {
        begin_exchange(load, i);
    }
    poll_for(load, RUN_IN_MS); /* the previous subject left the caches cold */
    meter_open(&load->meter, load->completed);
    poll_for(load, load->options.duration_ms);
    meter_close(&load->meter, load->completed);
    load->flat_out = false;
    await_replies(load);
}

static struct timespec to_timespec(uint64_t time_ns)
{
    return (struct timespec){(time_t)(time_ns / NS_PER_S), (long)(time_ns % NS_PER_S)};
}

static void set_timer(int timer_fd, uint64_t due_ns)
{
    struct itimerspec schedule = {.it_value = to_timespec(due_ns)};
    if (timerfd_settime(timer_fd, TFD_TIMER_ABSTIME, &schedule, NULL) < 0) {
        common_fail_errno("timerfd_settime");
    }
}

/*
 * Requests fall due at a fixed rate, on each connection in turn. Latency counts from the time due,
 * not the time sent, or a server that stalls would also postpone the requests that show it.
 */
static void measure_paced(struct load *load, uint64_t request_count)
{
    int timer_fd = timerfd_create(CLOCK_MONOTONIC, 0);
    common_watch(load->epoll_fd, EPOLL_CTL_ADD, timer_fd, EPOLLIN | EPOLLET, TIMER_KEY);
    meter_open(&load->meter, load->completed);
    for (uint64_t i = 0; i < request_count; i++) {
        uint32_t index = (uint32_t)(i % load->options.connections);
        uint64_t due_ns = load->meter.opened_ns + (i + 1) * NS_PER_S / load->options.rate_per_s;
        if (load->now_ns < due_ns) {
            set_timer(timer_fd, due_ns);
        }
        while (load->now_ns < due_ns || client_is_busy(&load->clients[index])) {
            poll_once(load);
        }
        load->clients[index].due_ns = due_ns;
        begin_exchange(load, index);
    }
    await_replies(load);
    meter_close(&load->meter, load->completed);
    close(timer_fd);
}

int main(int argc, char **argv)
{
    struct options options = options_parse(argc, argv);
    uint64_t paced_requests = options.rate_per_s * options.duration_ms / 1000;
    struct load load = {
        .options = options,
        .clients = common_allocate(options.connections, sizeof(struct client)),
        .noise = make_noise(&options),
        .epoll_fd = epoll_create1(0),
        .progressed_ns = meter_now_ns(),
    };
    meter_init(&load.meter, options.server_pid, paced_requests);

    open_connections(&load);
    if (options.rate_per_s == 0) {
        measure_flat_out(&load);
    } else {
        measure_paced(&load, paced_requests);
    }
    meter_print(&load.meter, load.completed);

    meter_destroy(&load.meter);
    free(load.noise);
    free(load.clients);
    return EXIT_SUCCESS;
}
