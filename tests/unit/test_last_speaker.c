/* Going by who sent last, when no protocol is followed. */
#include "unit.h"

#include "protocol/tracking.h"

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

static void feed(struct tracking *tracking, const char *conversation, size_t reads)
{
    struct tracker_context context = {0};
    for (size_t i = 0; i < reads; i++) {
        struct fed fed =
            tracking_feed(tracking, direction_of(conversation[i]), BYTES("a\nb"), NULL, &context);
        assert_int_equal(fed.size, 3);
        assert_false(fed.rewritten);
    }
}

TEST(a_reply_is_owed_whenever_the_client_sent_last)
{
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct tracking tracking = {0};
        feed(&tracking, cases[i].conversation, strlen(cases[i].conversation));
        assert_int_equal(tracking_exchange(&tracking), cases[i].exchange);
    }
}

TEST(any_bytes_may_pass_unseen_and_count_the_same)
{
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct tracking tracking = {0};
        for (const char *speaker = cases[i].conversation; *speaker; speaker++) {
            assert_int_equal(tracking_skippable_bytes(&tracking, direction_of(*speaker)), SIZE_MAX);
            tracking_skip(&tracking, direction_of(*speaker), 65536, NULL);
        }
        assert_int_equal(tracking_exchange(&tracking), cases[i].exchange);
    }
}

TEST(a_hand_over_at_any_point_changes_nothing)
{
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *conversation = cases[i].conversation;
        for (size_t reads = 0; reads <= strlen(conversation); reads++) {
            struct tracking before = {0}, after = {0};
            struct buffer saved = {0};
            feed(&before, conversation, reads);
            tracking_save(&before, &saved);
            assert_int_equal(tracking_restore(&after, record_of(&saved)), 0);

            feed(&after, conversation + reads, strlen(conversation) - reads);
            assert_int_equal(tracking_exchange(&after), cases[i].exchange);
            buffer_free(&saved);
        }
    }
}

TEST(a_saved_flag_that_is_neither_0_nor_1_is_malformed)
{
    const unsigned tags[] = {TAG_CLIENT_SPOKE_LAST, TAG_ANSWERED};
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        struct tracking tracking = {0};
        struct buffer saved = {0};
        field_put_number(&saved, tags[i], 2);
        assert_int_equal(tracking_restore(&tracking, record_of(&saved)), -EBADMSG);
        buffer_free(&saved);
    }
}

TEST_MAIN(cmocka_unit_test(a_reply_is_owed_whenever_the_client_sent_last),
          cmocka_unit_test(any_bytes_may_pass_unseen_and_count_the_same),
          cmocka_unit_test(a_hand_over_at_any_point_changes_nothing),
          cmocka_unit_test(a_saved_flag_that_is_neither_0_nor_1_is_malformed))
