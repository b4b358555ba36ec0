/*
 * Torn lines: what a writer that died has left after a spool file's last LF. Off the loops.
 *
 * In a file that carries lulld's mark the fragment moves to PATH.torn. In any other it may be
 * somebody's data, so it stays and gets an LF.
 */
#pragma once

#include <sys/types.h>

#include "lull.h"

/* Marks a file that is empty, and so will hold nothing but spool lines. */
void spool_torn_mark_file(int fd);

/*
 * Makes the file end with a whole line, and logs any change. The caller holds its flock().
 * Returns the file's size; or a negative errno, with the fragment still in place.
 */
off_t spool_torn_mend(lull_service *service, const char *path, int fd);
