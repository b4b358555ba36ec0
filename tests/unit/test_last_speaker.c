/* The tracker that goes by who sent last. */
#include "unit.h"

#include "protocol/last_speaker.h"

static const struct tracker *const tracker = &last_speaker_tracker;

/* A conversation has a letter for each read: 'c' from the client, 'u' from the upstream. */
static const struct {
    const char *conversation;
    enum exchange exchange;
} cases[] = {
    {"", EXCHANGE_NONE},         {"u", EXCHANGE_NONE}, /* A greeting answers nothing. */
    {"uu", EXCHANGE_NONE},       {"c", EXCHANGE_PENDING},    {"cc", EXCHANGE_PENDING},
    {"uc", EXCHANGE_PENDING},    {"cu", EXCHANGE_ANSWERED},  {"ccu", EXCHANGE_ANSWERED},
    {"cuu", EXCHANGE_ANSWERED},  {"ucu", EXCHANGE_ANSWERED}, {"cuc", EXCHANGE_PENDING},
    {"cucu", EXCHANGE_ANSWERED},
};

static enum direction direction_of(char speaker)
{
    return speaker == 'c' ? TO_UPSTREAM : TO_CLIENT;
}

static void feed(void *tracked, const char *conversation, size_t reads)
{
    for (size_t i = 0; i < reads; i++)
        assert_int_equal(tracker->feed(tracked, direction_of(conversation[i]), BYTES("a\nb")), 3);
}

TEST(a_reply_is_owed_whenever_the_client_sent_last)
{
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        void *tracked = calloc(1, tracker->state_size);
        feed(tracked, cases[i].conversation, strlen(cases[i].conversation));
        assert_int_equal(tracker->exchange(tracked), cases[i].exchange);
        free(tracked);
    }
}

TEST(any_bytes_may_pass_unseen_and_count_the_same)
{
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        void *tracked = calloc(1, tracker->state_size);
        for (const char *speaker = cases[i].conversation; *speaker; speaker++) {
            assert_int_equal(tracker->skippable_bytes(tracked, direction_of(*speaker)), SIZE_MAX);
            tracker->skip(tracked, direction_of(*speaker), 65536);
        }
        assert_int_equal(tracker->exchange(tracked), cases[i].exchange);
        free(tracked);
    }
}

TEST(a_hand_over_at_any_point_changes_nothing)
{
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *conversation = cases[i].conversation;
        for (size_t reads = 0; reads <= strlen(conversation); reads++) {
            void *before = calloc(1, tracker->state_size), *after = calloc(1, tracker->state_size);
            struct buffer saved = {0};
            feed(before, conversation, reads);
            tracker->save(before, &saved);
            struct record fields = record_of(&saved);
            tracker->restore(after, &fields);
            assert_false(fields.failed);

            feed(after, conversation + reads, strlen(conversation) - reads);
            assert_int_equal(tracker->exchange(after), cases[i].exchange);
            buffer_free(&saved);
            free(before);
            free(after);
        }
    }
}

TEST(a_saved_flag_that_is_neither_0_nor_1_is_malformed)
{
    const unsigned tags[] = {TAG_CLIENT_SPOKE_LAST, TAG_ANSWERED};
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        void *tracked = calloc(1, tracker->state_size);
        struct buffer saved = {0};
        field_put_number(&saved, tags[i], 2);
        struct record fields = record_of(&saved);
        tracker->restore(tracked, &fields);
        assert_true(fields.failed);
        buffer_free(&saved);
        free(tracked);
    }
}

TEST_MAIN(cmocka_unit_test(a_reply_is_owed_whenever_the_client_sent_last),
          cmocka_unit_test(any_bytes_may_pass_unseen_and_count_the_same),
          cmocka_unit_test(a_hand_over_at_any_point_changes_nothing),
          cmocka_unit_test(a_saved_flag_that_is_neither_0_nor_1_is_malformed))
