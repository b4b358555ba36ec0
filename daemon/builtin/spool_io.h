/* The spool's file operations. They may block, and return 0 or a negative errno without logging. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

_Static_assert(sizeof(off_t) >= 8, "a spool can pass 2 GiB: build with -D_FILE_OFFSET_BITS=64");

/* Opens for reading and appending, and creates if need be. Returns the descriptor in place of 0. */
int spool_io_open(const char *path);

/* Reads exactly `size` bytes. A file that ends sooner is -EIO. */
int spool_io_read(int fd, char *data, size_t size, off_t offset);

/* After a failure, part of the data may be in the file. */
int spool_io_write(int fd, const char *data, size_t size);

int spool_io_sync(int fd);

/* Syncs the directory that holds `path`, since a new file is not on disk until that is. */
int spool_io_sync_directory(const char *path);
