/*
 * No saved state makes the TLS transport crash or loop, or reach a state that cannot be handed
 * over. An input is a suite, a count, that many fields to go ahead of a good state's, and then
 * steps.
 */
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../unit/tls_peer.h"
#include "fuzz.h"
#include "io/tls.h"

enum { READ, PEEK, WRITE, SHUT_DOWN, PEER_SEALS, PEER_SENDS, PEER_READS, PEER_ENDS, STEPS };

static char room[3 * TLS_RECORD_MAX];

static struct bytes take_bytes(struct bytes *input)
{
    size_t size = take_byte(input);
    struct bytes taken = {input->data, MIN(size, input->size)};
    *input = (struct bytes){input->data + taken.size, input->size - taken.size};
    return taken;
}

static void make_fields(struct bytes *input, struct buffer *fields)
{
    struct tls_session session = {.records = records_of_suite(take_byte(input) % SUITES)};
    for (size_t count = take_byte(input) % 8; count > 0; count--) {
        unsigned tag = 0x0400U | take_byte(input);
        tag |= tag < TAG_TLS_RECORDS_WITHOUT_DATA ? FIELD_MUST_UNDERSTAND : 0;
        field_put_bytes(fields, tag, take_bytes(input));
    }
    struct tls_connection *good = tls_connection_new(&session);
    tls_connection_save(good, fields);
    tls_connection_free(good);
}

static void hand_over(struct transport *transport)
{
    struct buffer before = {0}, after = {0};
    tls_transport.save(transport, &before);
    tls_connection_free(transport->state);
    int result = tls_transport.restore(transport, record_of(&before));
    assert(result == 0 && tls_transport_or_tcp(record_of(&before)) == &tls_transport);
    tls_transport.save(transport, &after);
    assert(bytes_equal(bytes_of(&before), bytes_of(&after)));
    buffer_free(&before);
    buffer_free(&after);
}

static void take_step(struct transport *transport, int peer_fd, struct bytes *input)
{
    unsigned step = take_byte(input) % STEPS;
    uint8_t number = take_byte(input);
    size_t size = 1 + (size_t)number * number / 2;
    ssize_t done = 0;
    transport->watch.events |= WATCH_READABLE;
    if (step == READ || step == PEEK) {
        done = tls_transport.read(transport, room, size, step == PEEK);
    } else if (step == WRITE) {
        done = tls_transport.write(transport, room, size);
    } else if (step == SHUT_DOWN) {
        done =
            number ? tls_transport.continue_shutdown(transport) : tls_transport.shutdown(transport);
    } else if (step == PEER_SEALS) {
        const struct tls_records *records = &tls_connection_of(transport)->records;
        send(peer_fd, room, peer_seal(records, number, take_bytes(input), 0, (uint8_t *)room),
             MSG_NOSIGNAL);
    } else if (step == PEER_SENDS) {
        struct bytes raw = take_bytes(input);
        send(peer_fd, raw.data, raw.size, MSG_NOSIGNAL);
    } else if (step == PEER_READS) {
        recv(peer_fd, room, size, 0);
    } else {
        shutdown(peer_fd, SHUT_WR);
    }
    assert(done <= (ssize_t)size);
    assert(tls_transport.unread_bytes(transport) < INT32_MAX);
    assert(tls_transport.unacknowledged_bytes(transport) < INT32_MAX);
}

static void check(struct bytes input)
{
    struct buffer fields = {0};
    make_fields(&input, &fields);
    struct transport transport = {.ops = &tls_transport};
    int fds[2], result = tls_transport.restore(&transport, record_of(&fields));
    buffer_free(&fields);
    assert(result == 0 || result == -EBADMSG);
    if (result < 0)
        return;
    result = socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds);
    assert(result == 0);
    setsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int));
    transport.watch.fd = fds[0];
    for (int steps = 0; steps < 32 && input.size > 0; steps++) {
        take_step(&transport, fds[1], &input);
        hand_over(&transport);
    }
    tls_connection_free(transport.state);
    close(fds[0]);
    close(fds[1]);
}
