/* The encoding of hand-over state. */
#include "unit.h"

#define SAMPLE                                                                                     \
    "\x02\x01\0\0\0\0\0\0"                                                                         \
    "\x03\0\0\0\0\0\0\0"                                                                           \
    "a\0b"                                                                                         \
    "\x02\0\0\0\0\0\0\0"                                                                           \
    "hi"

TEST(the_encoding_is_fixed)
{
    struct buffer out = {0};
    record_put_number(&out, 0x0102);
    record_put_bytes(&out, "a\0b", 3);
    record_put_text(&out, "hi");
    assert_bytes_equal(record_of(&out).rest, BYTES(SAMPLE));
    buffer_free(&out);

    char text[3];
    struct record record = {.rest = BYTES(SAMPLE)};
    assert_int_equal(record_get_number(&record, 0x0102), 0x0102);
    assert_bytes_equal(record_get_bytes(&record), BYTES("a\0b"));
    assert_true(record_has_more(&record));
    record_get_text(&record, text, sizeof text);
    assert_string_equal(text, "hi");
    assert_false(record.failed || record_has_more(&record));
}

TEST(a_record_cut_anywhere_fails)
{
    for (size_t size = 0; size < BYTES(SAMPLE).size; size++) {
        char text[3];
        struct record record = {.rest = {SAMPLE, size}};
        record_get_number(&record, UINT64_MAX);
        record_get_bytes(&record);
        record_get_text(&record, text, sizeof text);
        assert_true(record.failed);
        assert_string_equal(text, "");
    }
}

TEST(after_a_number_past_its_limit_everything_reads_as_zero)
{
    struct record record = {.rest = BYTES(SAMPLE)};
    assert_int_equal(record_get_number(&record, 0x0101), 0);
    assert_int_equal(record_get_number(&record, UINT64_MAX), 0);
    assert_int_equal(record_get_bytes(&record).size, 0);
    assert_false(record_has_more(&record));
}

TEST(a_text_must_fit_and_hold_no_nul)
{
    const struct bytes bad[] = {BYTES("\x04\0\0\0\0\0\0\0long"), BYTES("\x02\0\0\0\0\0\0\0x\0"),
                                BYTES("\xff\xff\xff\xff\xff\xff\xff\xffx")};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        char text[4];
        struct record record = {.rest = bad[i]};
        record_get_text(&record, text, sizeof text);
        assert_true(record.failed);
        assert_string_equal(text, "");
    }
}

TEST_MAIN(cmocka_unit_test(the_encoding_is_fixed), cmocka_unit_test(a_record_cut_anywhere_fails),
          cmocka_unit_test(after_a_number_past_its_limit_everything_reads_as_zero),
          cmocka_unit_test(a_text_must_fit_and_hold_no_nul))
