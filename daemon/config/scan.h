/*
 * A look at a config's text before libconfig sees it, for what libconfig would misread in silence
 * or read differently from one version to the next. Pure functions. A NUL must follow the text.
 */
#pragma once

#include "base/buffer.h"

typedef void scan_complaint(void *arg, unsigned line, const char *key, const char *cause);

/*
 * Calls `complain` for each problem. `key` is that of the setting it stands in, or "".
 * Fills `portable` with a string that has the same lines, and that every version reads alike.
 * Returns 0 or -ENOMEM.
 */
int scan_config(const char *text, size_t size, struct buffer *portable, scan_complaint *complain,
                void *arg);

/* Whether the top level sets `key` to this string, in any case. The text need not be valid. */
bool scan_has_setting(const char *text, size_t size, const char *key, const char *value);
