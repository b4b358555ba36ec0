/* The final report of a process, and the part of it that a successor sends back. */
#pragma once

#include "handover/format.h"

enum { REPORT_TEXT_SIZE = 512 };

struct report {
    int status;
    uint64_t tasks_dropped;
    bool stuck; /* Some code that should have ended has not, or an earlier process has died. */
    char line[REPORT_TEXT_SIZE], json[REPORT_TEXT_SIZE];
};

static inline void report_put(struct buffer *out, const struct report *report)
{
    field_put_number(out, TAG_STATUS, (uint64_t)report->status);
    field_put_text(out, TAG_TEXT, report->line);
    field_put_text(out, TAG_JSON, report->json);
}

static inline void report_get(struct record *record, struct report *report)
{
    report->status = (int)field_get_number(record, TAG_STATUS, UINT8_MAX);
    field_get_text(record, TAG_TEXT, report->line, sizeof report->line);
    field_get_text(record, TAG_JSON, report->json, sizeof report->json);
}
