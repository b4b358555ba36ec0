/* Finds the files that a config's `include` stands for. */
#pragma once

#include "config/reader.h"

/*
 * Appends their paths to `files`, in the order in which they are to be read. `reader` is at the
 * including file, whose `include` is on `line`, and gets a complaint for each that is left out.
 */
void include_find_files(struct reader *reader, unsigned line, const struct texts *include,
                        struct texts *files);
