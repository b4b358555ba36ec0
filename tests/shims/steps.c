/*
 * Sends a signal to the new process at one step of a hand-over.
 *
 *   STEP          "before N" or "after N": where it sends or receives the first message of type N
 *                 ("* N" is both)
 *   STEP_SIGNAL   the signal's number
 *   STEP_FD       the descriptor to watch, if it is not the wire
 *
 * It says "reached the step" on standard error first.
 */
#include <dlfcn.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

/* See docs/handover-format.md. */
enum { WIRE_FD = 3, HEADER_BYTES = 32, TYPE_OFFSET = 16 };

typedef ssize_t sender(int, const struct msghdr *, int);
typedef ssize_t receiver(int, struct msghdr *, int);

static int is_watched(int fd)
{
    const char *chosen = getenv("STEP_FD");
    return fd == (chosen ? strtol(chosen, NULL, 10) : WIRE_FD);
}

static void visit(const char *when, const uint8_t header[HEADER_BYTES])
{
    const char *chosen = getenv("STEP"), *number = getenv("STEP_SIGNAL");
    char step[16];
    snprintf(step, sizeof step, "%s %d", when, header[TYPE_OFFSET]);
    if (chosen && number && fnmatch(chosen, step, 0) == 0) {
        fputs("reached the step\n", stderr);
        raise((int)strtol(number, NULL, 10));
    }
}

static ssize_t send_message(int fd, const struct msghdr *packet, int flags)
{
    sender *real = (sender *)dlsym(RTLD_NEXT, "sendmsg");
    if (!is_watched(fd))
        return real(fd, packet, flags);
    visit("before", packet->msg_iov->iov_base);
    ssize_t size = real(fd, packet, flags);
    if (size > 0)
        visit("after", packet->msg_iov->iov_base);
    return size;
}

static ssize_t receive_message(int fd, struct msghdr *packet, int flags)
{
    receiver *real = (receiver *)dlsym(RTLD_NEXT, "recvmsg");
    if (!is_watched(fd))
        return real(fd, packet, flags);
    uint8_t header[HEADER_BYTES] = {0};
    ssize_t size = recv(fd, header, sizeof header, flags | MSG_PEEK);
    if (size <= 0)
        return size;
    visit("before", header);
    size = real(fd, packet, flags);
    visit("after", header);
    return size;
}

sender sendmsg __attribute__((alias("send_message")));
receiver recvmsg __attribute__((alias("receive_message")));
