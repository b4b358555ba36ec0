/*
 * The spool's file. Any thread, off the loops: every function may block.
 *
 * Each write happens under flock(), and first mends whatever a writer that died has left. So
 * several processes, such as an old one and its successor, can share a file.
 */
#pragma once

#include <pthread.h>

#include "lull.h"

struct spool_file {
    lull_service *service;
    const char *path;
    pthread_mutex_t lock;
    int fd;
};

/* These return 0 or a negative errno, which they have logged. */

int spool_file_open(struct spool_file *file, lull_service *service, const char *path);

/* Moves to whatever is at the path now. If that fails, the old file stays in use. */
int spool_file_reopen(struct spool_file *file);

/* Appends whole lines and syncs them; or fails, and takes back whatever it wrote. */
int spool_file_append(struct spool_file *file, const char *lines, size_t size);

void spool_file_close(struct spool_file *file);
