/*
 * The spool's file. Any thread, off the loops: every function may wait for the disk, but only
 * spool_file_append() waits for the file's lock.
 *
 * Each write happens under flock(), and first mends whatever a writer that died has left. So
 * several processes, such as an old one and its successor, can share a file.
 *
 * A process or a service that is draining gets no reload. So each write also checks whether the
 * file has been deleted or another has taken its path, and if so opens the path again.
 */
#pragma once

#include <pthread.h>

#include "lull.h"

struct spool_file {
    lull_service *service;
    const char *path;
    pthread_mutex_t mutex; /* Guards `fd`. A writer holds it for as long as it is blocked. */
    int fd;
    _Atomic int next_fd; /* Opened by a reload, for the mutex's holder to switch to; or -1. */
    bool given_up; /* Under the mutex. A request for the lock was abandoned, so `fd` must only be
                      closed. */
};

/* These return 0 or a negative errno, which they have logged. */

/* A torn last line that cannot be mended now is no failure: it is left to the first write. */
int spool_file_open(struct spool_file *file, lull_service *service, const char *path);

/*
 * Moves to whatever is at the path now; if that fails, the old file stays in use. After a success
 * no write begins on the old file. One that has begun is given half a second to end.
 */
int spool_file_reopen(struct spool_file *file);

/* Appends whole lines and syncs them; or fails, and takes back whatever it wrote. */
int spool_file_append(struct spool_file *file, const char *lines, size_t size);

void spool_file_close(struct spool_file *file);
