/*
 * A look at a config's text before libconfig sees it, for what libconfig would misread in silence
 * or read differently from one version to the next. A pure function.
 */
#pragma once

#include <stddef.h>

typedef void scan_complaint(void *arg, unsigned line, const char *key, const char *cause);

/* Calls `complain` for each problem. `key` is that of the setting it stands in, or "". */
void scan_config(const char *text, size_t size, scan_complaint *complain, void *arg);
