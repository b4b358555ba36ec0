/*
 * A hand-over message is taken only if its header is whole and tells the truth about its records,
 * and no descriptor outlives it. The input is the header's size, the header, and the records.
 */
#include "handover/wire.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz.h"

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

static int expected_result(struct bytes sent, struct bytes records)
{
    struct header header = {0};
    memcpy(&header, sent.data, MIN(sent.size, sizeof header));
    uint64_t message = le64toh(header.message);
    if (memcmp(header.magic, "lulld-ho", sizeof header.magic) != 0)
        return -EBADMSG;
    if (le64toh(header.version) != WIRE_VERSION)
        return -EPROTONOSUPPORT;
    if (sent.size != sizeof header || le64toh(header.size) != records.size)
        return -EBADMSG;
    return message >= MESSAGE_HELLO && message <= MESSAGE_LAST ? (int)message : -EBADMSG;
}

static int lowest_free_descriptor(int open_fd)
{
    int fd = fcntl(open_fd, F_DUPFD_CLOEXEC, 0);
    close(fd);
    return fd;
}

static void check(struct bytes input)
{
    size_t size = take_byte(&input);
    if (size == 0 || size > input.size)
        return;
    struct bytes header = {input.data, size}, records = {input.data + size, input.size - size};
    int ends[2], result = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
    assert(result == 0);
    int lowest = lowest_free_descriptor(ends[0]);
    send_raw(ends[0], header, records);

    struct batch batch = {0};
    result = wire_receive(&(struct wire){ends[1], -1, 0}, 0, &batch);
    assert(result == expected_result(header, records) && batch.fd_count == 0);
    assert(bytes_equal(bytes_of(&batch.records), result > 0 ? records : (struct bytes){0}));
    assert(lowest_free_descriptor(ends[0]) == lowest);
    batch_discard(&batch);
    close(ends[0]);
    close(ends[1]);
}
