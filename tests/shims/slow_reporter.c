/* The old process is slow to read what its successor sends, as on a machine that is overloaded. */
#include <poll.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A message's records come in a file, which is rewound first. */
static off64_t wait_then_seek(int fd, off64_t offset, int whence)
{
    char thread[16] = "";
    prctl(PR_GET_NAME, thread);
    if (strcmp(thread, "reporter") == 0)
        poll(NULL, 0, 400);
    return syscall(SYS_lseek, fd, offset, whence);
}

__typeof__(lseek64) lseek64 __attribute__((alias("wait_then_seek")));
