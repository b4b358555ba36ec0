#include "client.h"

#include "common.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

enum { RECEIVE_BYTES = 256 * 1024 };

static void consume(struct span *span, size_t size_bytes)
{
    span->bytes += size_bytes;
    span->size_bytes -= size_bytes;
}

static void send_request(struct client *client)
{
    while (client->unsent.size_bytes > 0) {
        ssize_t sent =
            send(client->fd, client->unsent.bytes, client->unsent.size_bytes, MSG_NOSIGNAL);
        if (sent < 0 && errno == EAGAIN) {
            return;
        }
        if (sent < 0) {
            common_fail_errno("send");
        }
        consume(&client->unsent, (size_t)sent);
    }
}

static void receive_reply(struct client *client)
{
    static char buffer[RECEIVE_BYTES];
    do {
        ssize_t received = recv(client->fd, buffer, sizeof buffer, 0);
        if (received < 0 && errno == EAGAIN) {
            return;
        }
        if (received < 0) {
            common_fail_errno("recv");
        }
        if (received == 0) {
            common_fail("the server closed a connection");
        }
        if ((size_t)received > client->expected.size_bytes ||
            memcmp(buffer, client->expected.bytes, (size_t)received) != 0) {
            common_fail("the server sent wrong bytes");
        }
        consume(&client->expected, (size_t)received);
    } while (client_is_busy(client));
}

void client_begin(struct client *client, struct span request, struct span reply)
{
    client->unsent = request;
    client->expected = reply;
    send_request(client);
}

bool client_advance(struct client *client, uint32_t events)
{
    bool was_busy = client_is_busy(client);
    send_request(client);
    if (events != EPOLLOUT) {
        receive_reply(client);
    }
    return was_busy && !client_is_busy(client);
}

bool client_is_busy(const struct client *client)
{
    return client->expected.size_bytes > 0;
}
