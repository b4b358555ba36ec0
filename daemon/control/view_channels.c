#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "channel/listing.h"
#include "control/views.h"

/* `service` may be NULL, for all. */
static bool is_shown(const struct channel_row *row, const char *service)
{
    return !row->stuck_in[0] && (!service || strcmp(row->service, service) == 0);
}

static void put_channel_json(struct buffer *out, const struct channel_row *row)
{
    buffer_printf(out, "{\"service\":");
    buffer_append_quoted(out, row->service);
    buffer_printf(out, ",\"peer\":");
    buffer_append_quoted(out, row->peer);
    buffer_printf(out, ",\"upstream\":%s", row->upstream[0] ? "" : "null");
    if (row->upstream[0])
        buffer_append_quoted(out, row->upstream);
    buffer_printf(out,
                  ",\"worker\":%" PRIu64 ",\"age_ms\":%" PRIu64 ",\"idle_ms\":%" PRIu64
                  ",\"bytes_unsent\":%" PRIu64 ",\"waiting_for\":",
                  row->worker, row->age_ms, row->idle_ms, row->unsent_bytes);
    buffer_append_quoted(out, row->waiting_for);
    buffer_printf(out, ",\"pid\":%d,\"id\":", row->pid);
    buffer_printf(out, row->id ? "%" PRIu64 "}" : "null}", row->id);
}

static void put_json(struct buffer *out, const char *service, const struct buffer *rows)
{
    struct channel_row row;
    size_t count = 0;
    buffer_printf(out, "{\"channels\":[");
    for (struct record record = record_of(rows); listing_next(&record, &row);) {
        if (is_shown(&row, service)) {
            buffer_printf(out, "%s", count++ > 0 ? "," : "");
            put_channel_json(out, &row);
        }
    }
    count = 0;
    buffer_printf(out, "],\"stuck_workers\":[");
    for (struct record record = record_of(rows); listing_next(&record, &row);)
        if (row.stuck_in[0] && row.pid == getpid())
            buffer_printf(out, "%s%" PRIu64, count++ > 0 ? "," : "", row.worker);
    buffer_printf(out, "],");
}

static void end_line(struct buffer *out, const struct channel_row *row, pid_t own_pid)
{
    if (row->pid != own_pid)
        buffer_printf(out, " (in process %d)", row->pid);
    buffer_printf(out, "\n");
}

static void put_text(struct buffer *out, const char *service, const struct buffer *rows)
{
    struct channel_row row;
    pid_t own_pid = getpid();
    buffer_printf(out, "%-14s %-22s %-22s %9s %9s %10s  %-12s %s\n", "SERVICE", "PEER", "UPSTREAM",
                  "AGE", "IDLE", "UNSENT", "WAITING FOR", "ID");
    for (struct record record = record_of(rows); listing_next(&record, &row);) {
        if (is_shown(&row, service)) {
            buffer_printf(out, "%-14s %-22s %-22s %8.1fs %8.1fs %10" PRIu64 "  %-12s ", row.service,
                          row.peer, row.upstream[0] ? row.upstream : "-", (double)row.age_ms / 1000,
                          (double)row.idle_ms / 1000, row.unsent_bytes, row.waiting_for);
            buffer_printf(out, row.id ? "%" PRIu64 : "-", row.id);
            end_line(out, &row, own_pid);
        }
    }
    for (struct record record = record_of(rows); listing_next(&record, &row);) {
        if (row.stuck_in[0]) {
            buffer_printf(out, "worker %" PRIu64 " is stuck in %s; its channels are not shown",
                          row.worker, row.stuck_in);
            end_line(out, &row, own_pid);
        }
    }
}

void view_channels(struct buffer *out, bool json, const char *service, const struct buffer *rows,
                   const struct snapshot *snapshot)
{
    (json ? put_json : put_text)(out, service, rows);
    view_earlier_processes(out, json, snapshot);
    buffer_printf(out, "%s", json ? "}\n" : "");
    out->failed |= rows->failed || snapshot->failed;
}
