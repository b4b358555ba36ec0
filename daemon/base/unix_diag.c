#include "base/unix_diag.h"

#include <errno.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

struct request {
    struct nlmsghdr header;
    struct unix_diag_req body;
};

struct reply {
    struct nlmsghdr header;
    struct unix_diag_msg body;
    char attributes[128];
};

/* Returns the size of the reply, which the kernel makes before send() returns. */
static ssize_t exchange(const struct request *request, struct reply *reply)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0)
        return -errno;
    ssize_t size = send(fd, request, sizeof *request, 0);
    if (size >= 0)
        size = recv(fd, reply, sizeof *reply, 0);
    if (size < 0)
        size = -errno;
    close(fd);
    return size;
}

/* Each of the two attributes begins with the number that is wanted. */
static uint32_t first_number(const struct reply *reply, size_t size, unsigned type)
{
    struct rtattr attribute;
    uint32_t number = 0;
    for (size_t at = 0; at + sizeof attribute + sizeof number <= size;
         at += RTA_ALIGN(attribute.rta_len)) {
        memcpy(&attribute, reply->attributes + at, sizeof attribute);
        if (attribute.rta_len < sizeof attribute)
            break;
        if (attribute.rta_type == type)
            memcpy(&number, reply->attributes + at + sizeof attribute, sizeof number);
    }
    return number;
}

int unix_diag_ask(int fd, struct unix_diag *answer)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -errno;
    struct request request = {{.nlmsg_len = sizeof request,
                               .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                               .nlmsg_flags = NLM_F_REQUEST},
                              {.sdiag_family = AF_UNIX,
                               .udiag_ino = (uint32_t)status.st_ino,
                               .udiag_show = UDIAG_SHOW_RQLEN | UDIAG_SHOW_VFS,
                               .udiag_cookie = {UINT32_MAX, UINT32_MAX}}}; /* No cookie. */
    struct reply reply = {0};
    ssize_t size = exchange(&request, &reply);
    if (size < 0)
        return (int)size;
    if ((size_t)size < offsetof(struct reply, attributes) ||
        reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return -ENOENT;
    size_t attributes_size = (size_t)size - offsetof(struct reply, attributes);
    answer->waiting_clients = first_number(&reply, attributes_size, UNIX_DIAG_RQLEN);
    answer->file_inode = first_number(&reply, attributes_size, UNIX_DIAG_VFS);
    return 0;
}
