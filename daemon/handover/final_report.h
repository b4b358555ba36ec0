/* The final report of a process, and the part of it that a successor sends back. */
#pragma once

#include "base/record.h"

enum { REPORT_TEXT_SIZE = 512 };

struct report {
    int status;
    uint64_t tasks_dropped;
    bool stuck; /* Some code that should have ended has not, or an earlier process has died. */
    char line[REPORT_TEXT_SIZE], json[REPORT_TEXT_SIZE];
};

static inline void report_put(struct buffer *out, const struct report *report)
{
    record_put_number(out, (uint64_t)report->status);
    record_put_text(out, report->line);
    record_put_text(out, report->json);
}

static inline void report_get(struct record *record, struct report *report)
{
    report->status = (int)record_get_number(record, UINT8_MAX);
    record_get_text(record, report->line, sizeof report->line);
    record_get_text(record, report->json, sizeof report->json);
}
