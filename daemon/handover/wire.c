#include "handover/wire.h"

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/shortage.h"
#include "base/socket.h"
#include "handover/format1.h"

enum { WAIT_SLICE_MS = 100 };

static const char magic[8] = {'l', 'u', 'l', 'l', 'd', '-', 'h', 'o'};

/* Little-endian. Every version begins with the first two. */
struct header {
    char magic[8];
    uint64_t version, message, size;
};

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE((1 + BATCH_FDS_MAX) * sizeof(int))];
};

/* A socket's buffer holds few large messages, but many small ones that each pass a file. */
static int make_memfd(const struct buffer *records)
{
    int fd = memfd_create("lulld-handover", MFD_CLOEXEC);
    if (fd < 0)
        return -errno;
    for (size_t done = 0; done < buffer_size(records);) {
        ssize_t size = write(fd, buffer_data(records) + done, buffer_size(records) - done);
        if (size < 0) {
            int error = errno;
            fd_close_uninstrumented(fd);
            return -error;
        }
        done += (size_t)size;
    }
    return fd;
}

/*
 * Waits in slices and counts those, not the clock. If both processes are paused, that then costs
 * one slice, and the peer is not taken for hung before it has had time to run.
 */
static int wait_for_peer(const struct wire *wire, short events)
{
    uint64_t left_ms = clock_span_ms(clock_now_ms(), wire->deadline_ms);
    if (wire->deadline_ms == CLOCK_NEVER)
        return socket_wait(wire->fd, events, wire->cancel_fd, CLOCK_NEVER);
    int result;
    do {
        uint64_t slice_ms = MIN(left_ms, WAIT_SLICE_MS);
        left_ms -= slice_ms;
        result = socket_wait(wire->fd, events, wire->cancel_fd, clock_now_ms() + slice_ms);
    } while (result == -ETIMEDOUT && left_ms > 0);
    return result;
}

static int send_message(const struct wire *wire, const struct msghdr *packet)
{
    int result = 0;
    uint64_t shortage_ms = shortage_deadline_ms();
    while (result == 0 && sendmsg(wire->fd, packet, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
        if (errno == EAGAIN)
            result = wait_for_peer(wire, POLLOUT);
        else if (!shortage_wait(-errno, MIN(shortage_ms, wire->deadline_ms)))
            result = -errno;
    }
    return result == -ECONNRESET ? -EPIPE : result;
}

static bool precedes_agreement(uint64_t message)
{
    return message == MESSAGE_HELLO || message == MESSAGE_REFUSED;
}

/* Sends `records` in place of the batch's own. */
static int send_records(const struct wire *wire, enum message message, const struct buffer *records,
                        const struct batch *batch)
{
    size_t size = buffer_size(records);
    struct header header = {.version = htole64(precedes_agreement(message) ? 1 : wire->version),
                            .message = htole64(message),
                            .size = htole64(size)};
    memcpy(header.magic, magic, sizeof magic);
    struct msghdr packet = {.msg_iov = &(struct iovec){&header, sizeof header}, .msg_iovlen = 1};
    if (size == 0)
        return send_message(wire, &packet);

    int memfd = make_memfd(records);
    if (memfd < 0)
        return memfd;
    size_t fds_size = batch->fd_count * sizeof(int);
    union rights rights = {.space = {0}};
    rights.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof memfd + fds_size),
                                     .cmsg_level = SOL_SOCKET,
                                     .cmsg_type = SCM_RIGHTS};
    memcpy(rights.space + CMSG_LEN(0), &memfd, sizeof memfd);
    memcpy(rights.space + CMSG_LEN(sizeof memfd), batch->fds, fds_size);
    packet.msg_control = &rights;
    packet.msg_controllen = CMSG_SPACE(sizeof memfd + fds_size);
    int result = send_message(wire, &packet);
    fd_close_uninstrumented(memfd);
    return result;
}

int wire_send(const struct wire *wire, enum message message, const struct batch *batch)
{
    static const struct batch empty;
    batch = batch ? batch : &empty;
    if (batch->records.failed)
        return -ENOMEM;
    if (wire->version > 1 || precedes_agreement(message))
        return send_records(wire, message, &batch->records, batch);
    struct buffer records = {0};
    int result = format1_encode(message, buffer_bytes(&batch->records), &records);
    if (result == 0)
        result = send_records(wire, message, &records, batch);
    buffer_free(&records);
    return result;
}

int wire_send_once(const struct wire *wire, enum message message, struct batch *batch)
{
    int result = wire_send(wire, message, batch);
    buffer_free(&batch->records);
    batch->fd_count = 0;
    return result;
}

/*
 * Returns the size. ECONNRESET only means that the peer left messages unread, so read on. Linux
 * checks for a message and then for the end, so only a second end shows that none came between.
 */
static ssize_t receive_message(const struct wire *wire, int flags, struct msghdr *packet)
{
    const struct msghdr empty = *packet;
    for (int ends = 0; ends < 2; *packet = empty) {
        ssize_t size = recvmsg(wire->fd, packet, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
        if (size > 0)
            return size;
        if (size == 0) {
            ends++;
            continue;
        }
        int result = errno == EAGAIN || errno == ECONNRESET ? wait_for_peer(wire, POLLIN) : -errno;
        if (result < 0)
            return result;
    }
    return -EPIPE;
}

/* Returns the memfd, or -1. */
static int take_descriptors(const struct msghdr *packet, struct batch *batch)
{
    int memfd = -1;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(packet);
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len >= CMSG_LEN(sizeof memfd)) {
        size_t count = (rights->cmsg_len - CMSG_LEN(sizeof memfd)) / sizeof(int);
        memcpy(&memfd, CMSG_DATA(rights), sizeof memfd);
        batch->fd_count = MIN(count, BATCH_FDS_MAX);
        memcpy(batch->fds, CMSG_DATA(rights) + sizeof memfd, batch->fd_count * sizeof(int));
    }
    return memfd;
}

static int read_records(int memfd, uint64_t size, struct buffer *records)
{
    if (size == 0)
        return memfd < 0 ? 0 : -EBADMSG;
    if (size > UINT32_MAX)
        return -EBADMSG;
    int result;
    uint64_t deadline_ms = shortage_deadline_ms();
    records->secret = true; /* They may hold TLS keys. */
    do {
        if (lseek(memfd, 0, SEEK_SET) < 0)
            return -EBADMSG;
        buffer_free(records);
        result = buffer_read_file(records, memfd, (size_t)size);
    } while (shortage_wait(result == -EIO ? -ENOMEM : result, deadline_ms)); /* EIO: from swap. */
    return result == -EFBIG || (result == 0 && buffer_size(records) != size) ? -EBADMSG : result;
}

static int translate_format1(enum message message, struct buffer *records)
{
    int result;
    struct buffer fields = {0};
    uint64_t deadline_ms = shortage_deadline_ms();
    do {
        buffer_free(&fields);
        result = format1_decode(message, buffer_bytes(records), &fields);
    } while (shortage_wait(result, deadline_ms));
    buffer_free(records);
    *records = fields;
    return result;
}

static bool is_expected_version(const struct wire *wire, uint64_t version, uint64_t message)
{
    if (precedes_agreement(message))
        return version == 1;
    if (wire->version)
        return version == wire->version;
    return version >= FORMAT_OLDEST && version <= FORMAT_NEWEST;
}

int wire_receive(struct wire *wire, int flags, struct batch *batch)
{
    struct header header = {0};
    union rights rights;
    struct msghdr packet = {.msg_iov = &(struct iovec){&header, sizeof header},
                            .msg_iovlen = 1,
                            .msg_control = &rights,
                            .msg_controllen = CMSG_LEN((1 + BATCH_FDS_MAX) * sizeof(int))};
    ssize_t size = receive_message(wire, flags, &packet);
    if (size < 0)
        return (int)size;

    int result, memfd = take_descriptors(&packet, batch);
    uint64_t version = le64toh(header.version), message = le64toh(header.message);
    bool ours = memcmp(header.magic, magic, sizeof magic) == 0;
    if (ours && !is_expected_version(wire, version, message))
        result = -EPROTONOSUPPORT;
    else if (!ours || size != sizeof header || packet.msg_flags & MSG_TRUNC ||
             message < MESSAGE_HELLO || message > MESSAGE_LAST)
        result = -EBADMSG;
    else if (packet.msg_flags & MSG_CTRUNC)
        result = -EMFILE;
    else
        result = read_records(memfd, le64toh(header.size), &batch->records);
    if (memfd >= 0)
        close(memfd);

    if (result == 0 && !precedes_agreement(message)) {
        wire->version = (unsigned)version;
        result = version == 1 ? translate_format1((enum message)message, &batch->records)
                              : format_check(buffer_bytes(&batch->records), &format_known_tags);
    }
    if (result < 0)
        batch_discard(batch);
    return result < 0 ? result : (int)message;
}

const char *wire_explain(int result)
{
    switch (-result) {
    case EPIPE:
        return "the other process went away";
    case EPROTONOSUPPORT:
        return "the hand-over format is of an unknown version";
    case ENOTSUP:
        return "the hand-over state has a field that the new version does not know";
    case EBADMSG:
        return "the hand-over state is malformed";
    case ENOTRECOVERABLE:
        return "a module could not restore its service's state";
    case ECANCELED:
        return "a stop called it off";
    default:
        return strerror(-result);
    }
}
