/*
 * A hand-over message is taken only if its header is whole, has the version in force and tells the
 * truth about its records, and if those are understood. No descriptor outlives it. The input is the
 * version agreed so far, the header's size, the header, and the records.
 */
#include "handover/wire.h"

#include <endian.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fields.h"
#include "handover/format1.h"

struct header {
    char magic[8];
    uint64_t version, message, size;
};

static void send_raw(int fd, struct bytes header, struct bytes records)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } rights = {.space = {0}};
    struct msghdr packet = {.msg_iov = &(struct iovec){(void *)header.data, header.size},
                            .msg_iovlen = 1};
    int memfd = memfd_create("records", MFD_CLOEXEC);
    if (write(memfd, records.data, records.size) > 0) {
        rights.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof memfd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(rights.space + CMSG_LEN(0), &memfd, sizeof memfd);
        packet.msg_control = &rights;
        packet.msg_controllen = sizeof rights;
    }
    ssize_t sent = sendmsg(fd, &packet, 0);
    assert(sent == (ssize_t)header.size);
    close(memfd);
}

/* Appends to `fields` what the receiver is to get, and updates `agreed`. */
static int expected_result(struct bytes sent, struct bytes records, unsigned *agreed,
                           struct buffer *fields)
{
    struct header header = {0};
    memcpy(&header, sent.data, MIN(sent.size, sizeof header));
    uint64_t version = le64toh(header.version), message = le64toh(header.message);
    bool is_fixed = message == MESSAGE_HELLO || message == MESSAGE_REFUSED;
    uint64_t required = is_fixed ? 1 : *agreed;
    if (memcmp(header.magic, "lulld-ho", sizeof header.magic) != 0)
        return -EBADMSG;
    if (version < FORMAT_OLDEST || version > FORMAT_NEWEST || (required && version != required))
        return -EPROTONOSUPPORT;
    if (sent.size != sizeof header || le64toh(header.size) != records.size ||
        message < MESSAGE_HELLO || message > MESSAGE_LAST)
        return -EBADMSG;

    int result;
    if (!is_fixed)
        *agreed = (unsigned)version;
    if (version == 1 && !is_fixed) {
        result = format1_decode((enum message)message, records, fields);
    } else {
        result = is_fixed ? 0 : expected_check(records, 0);
        buffer_append(fields, records.data, records.size);
    }
    return result < 0 ? result : (int)message;
}

static int lowest_free_descriptor(int open_fd)
{
    int fd = fcntl(open_fd, F_DUPFD_CLOEXEC, 0);
    close(fd);
    return fd;
}

static void check(struct bytes input)
{
    unsigned agreed = take_byte(&input) % (FORMAT_NEWEST + 1);
    size_t size = take_byte(&input);
    if (size == 0 || size > input.size)
        return;
    struct bytes header = {input.data, size}, records = {input.data + size, input.size - size};
    int ends[2], result = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
    assert(result == 0);
    int lowest = lowest_free_descriptor(ends[0]);
    send_raw(ends[0], header, records);

    struct batch batch = {0};
    struct buffer fields = {0};
    struct wire wire = {.fd = ends[1], .version = agreed, .cancel_fd = -1};
    int expected = expected_result(header, records, &agreed, &fields);
    result = wire_receive(&wire, 0, &batch);
    assert(result == expected && wire.version == agreed && batch.fd_count == 0);
    assert(
        bytes_equal(bytes_of(&batch.records), result > 0 ? bytes_of(&fields) : (struct bytes){0}));
    assert(lowest_free_descriptor(ends[0]) == lowest);
    batch_discard(&batch);
    buffer_free(&fields);
    close(ends[0]);
    close(ends[1]);
}
