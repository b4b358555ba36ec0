/* The counters and gauges, in Prometheus's text format. Any thread. */
#pragma once

#include "base/buffer.h"

void metrics_write(struct buffer *out);
