/* What only the kernel's sock_diag interface can tell about a unix socket. Any thread. */
#pragma once

#include <stdint.h>

struct unix_diag {
    uint32_t waiting_clients; /* For a listener. */
    uint32_t file_inode;      /* The low bits, for the file that it was bound to; or 0. */
};

/*
 * Returns 0 or a negative errno. It needs a free descriptor and a kernel with unix_diag, and sees
 * only this network namespace, so every caller must be able to do without it.
 */
int unix_diag_ask(int fd, struct unix_diag *answer);
