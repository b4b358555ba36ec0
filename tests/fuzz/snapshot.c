/*
 * What an earlier process reports: a snapshot that is taken says the same once it has been written
 * and read again, and the views make lines of it, and of any list of channels.
 */
#include "service/snapshot.h"

#include "channel/listing.h"
#include "control/views.h"
#include "fuzz.h"

static void check_views(const struct snapshot *snapshot, struct bytes input)
{
    struct buffer rows = {0};
    buffer_append(&rows, input.data, input.size);
    for (int json = 0; json < 2; json++) {
        struct buffer out = {0};
        view_status(&out, json, &(struct view_process){.state = "serving"}, snapshot);
        view_channels(&out, json, NULL, &rows, snapshot);
        assert(!out.failed && buffer_data(&out)[buffer_size(&out) - 1] == '\n');
        buffer_free(&out);
    }
    buffer_free(&rows);
}

static void check_round_trip(const struct snapshot *snapshot)
{
    struct buffer first = {0}, second = {0};
    struct snapshot again = {0};
    snapshot_put(&first, snapshot);
    struct record record = record_of(&first);
    snapshot_get(&record, &again);
    snapshot_put(&second, &again);
    /* Rows of one name are added up, and the sum may be more than a record can hold. */
    assert(record.failed || (snapshot_channels(&again) == snapshot_channels(snapshot) &&
                             bytes_equal(bytes_of(&first), bytes_of(&second))));
    snapshot_free(&again);
    buffer_free(&first);
    buffer_free(&second);
}

static void check(struct bytes input)
{
    struct record record = {.rest = input};
    struct snapshot snapshot = {0};
    snapshot_get(&record, &snapshot);
    if (!record.failed)
        check_round_trip(&snapshot);
    check_views(&snapshot, input);
    snapshot_free(&snapshot);
}
