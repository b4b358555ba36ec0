/* Writes a line to the log for each splice() from a socket, with the number of bytes. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

ssize_t splice(int fdin, off64_t *offin, int fdout, off64_t *offout, size_t len, unsigned flags)
{
    __typeof__(splice) *real;
    *(void **)&real = dlsym(RTLD_NEXT, "splice");
    ssize_t moved = real(fdin, offin, fdout, offout, len, flags);
    struct stat status;
    if (moved > 0 && fstat(fdin, &status) == 0 && S_ISSOCK(status.st_mode))
        dprintf(STDERR_FILENO, "spliced bytes=%zd\n", moved);
    return moved;
}
