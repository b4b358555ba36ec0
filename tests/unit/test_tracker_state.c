/* The trackers' tables of fields, and saved state that cannot be used. */
#include "unit.h"

#include "protocol/http1.h"
#include "protocol/http2.h"
#include "protocol/pipeline.h"
#include "protocol/postgresql.h"
#include "protocol/redis.h"
#include "protocol/tracking.h"
#include "protocol/websocket.h"

static const struct tracker *const trackers[] = {&http1_tracker, &http2_tracker, &websocket_tracker,
                                                 &redis_tracker, &postgresql_tracker};

/* Each field is at its limit, but for the one with that tag, whose first number is past it. */
static struct tracking restore_at_limits(const struct tracker *tracker, unsigned spoiled_tag)
{
    struct buffer saved = {0};
    field_put_number(&saved, TAG_CLIENT_SPOKE_LAST, 1);
    field_put_text(&saved, TAG_TRACKER_NAME, tracker->name);
    size_t state = field_begin(&saved, TAG_TRACKER_STATE);
    for (unsigned tag = 1; tag <= tracker->field_count; tag++) {
        const struct state_field *field = &tracker->fields[tag - 1];
        size_t begun = field_begin(&saved, tag);
        for (size_t i = 0; i < field->count; i++)
            record_put_number(&saved, field->limit + (tag == spoiled_tag && i == 0));
        field_end(&saved, begun);
    }
    field_end(&saved, state);

    struct tracking tracking = {0};
    assert_int_equal(tracking_restore(&tracking, record_of(&saved)), 0);
    buffer_free(&saved);
    return tracking;
}

TEST(no_two_fields_overlap_and_each_limit_fits_its_member)
{
    for (size_t i = 0; i < COUNT_OF(trackers); i++) {
        const struct tracker *tracker = trackers[i];
        char *uses = calloc(1, tracker->state_size);
        for (size_t k = 0; k < tracker->field_count; k++) {
            const struct state_field *field = &tracker->fields[k];
            assert_in_range(field->size, 1, sizeof(uint64_t));
            assert_in_range(field->limit, 1, UINT64_MAX >> (64 - 8 * field->size));
            for (size_t byte = 0; byte < field->count * field->size; byte++) {
                size_t at = field->offset + byte / field->size * field->stride + byte % field->size;
                assert_in_range(at, 0, tracker->state_size - 1);
                assert_int_equal(uses[at]++, 0);
            }
        }
        free(uses);
    }
}

TEST(a_value_past_its_limit_costs_only_the_tracker)
{
    for (size_t i = 0; i < COUNT_OF(trackers); i++) {
        for (unsigned tag = 1; tag <= trackers[i]->field_count; tag++) {
            struct tracking tracking = restore_at_limits(trackers[i], tag);
            assert_null(tracking.tracker);
            assert_int_equal(tracking_exchange(&tracking), EXCHANGE_PENDING);
        }
    }
}

TEST(so_does_a_tracker_that_this_version_does_not_have)
{
    struct tracking tracking = restore_at_limits(&(struct tracker){.name = "gopher"}, 0);
    assert_null(tracking.tracker);
}

TEST(no_state_has_more_requests_than_can_be_reported_one_by_one)
{
    for (size_t i = 0; i < COUNT_OF(trackers); i++) {
        struct tracking tracking = restore_at_limits(trackers[i], 0);
        assert_ptr_equal(tracking.tracker, trackers[i]);
        if (trackers[i]->open_requests)
            assert_in_range(trackers[i]->open_requests(tracking.state), 0, 50000000);
        tracking_stop(&tracking, NULL);
    }
}

static void ignore_request(struct tracker_context *context, enum request_event event,
                           uint32_t duration_ms)
{
    (void)context, (void)event, (void)duration_ms;
}

TEST(a_pipeline_grows_no_further_than_can_be_restored)
{
    struct tracker_context context = {.on_request = ignore_request};
    struct pipeline pipeline = {1, {{.requests = PIPELINE_RUN_REQUESTS_MAX}}};
    assert_true(pipeline_push(&pipeline, 0, &context));
    assert_int_equal(pipeline.run_count, 2);
}

TEST_MAIN(cmocka_unit_test(no_two_fields_overlap_and_each_limit_fits_its_member),
          cmocka_unit_test(a_value_past_its_limit_costs_only_the_tracker),
          cmocka_unit_test(so_does_a_tracker_that_this_version_does_not_have),
          cmocka_unit_test(no_state_has_more_requests_than_can_be_reported_one_by_one),
          cmocka_unit_test(a_pipeline_grows_no_further_than_can_be_restored))
