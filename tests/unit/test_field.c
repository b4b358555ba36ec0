/* Tagged fields, the encoding of hand-over format 2. */
#include "unit.h"

#include "base/field.h"

enum {
    TAG_NUMBER = 1,
    TAG_TEXT,
    TAG_OPTIONAL,
    TAG_NEEDED = 4 | FIELD_MUST_UNDERSTAND,
    TAG_UNKNOWN = 5 | FIELD_MUST_UNDERSTAND,
    TAG_GROUP = 6 | FIELD_MUST_UNDERSTAND | FIELD_NESTED,
};

#define NUMBER_FIELD                                                                               \
    "\x01\0\0\0\0\0\0\0"                                                                           \
    "\x08\0\0\0\0\0\0\0"                                                                           \
    "\x02\x01\0\0\0\0\0\0"
#define TEXT_FIELD                                                                                 \
    "\x02\0\0\0\0\0\0\0"                                                                           \
    "\x02\0\0\0\0\0\0\0"                                                                           \
    "hi"
#define EMPTY_GROUP                                                                                \
    "\x06\0\x03\0\0\0\0\0"                                                                         \
    "\0\0\0\0\0\0\0\0"

static struct buffer out;

static int tear_down(void **state)
{
    (void)state;
    buffer_free(&out);
    return 0;
}

#define SCENARIO(name) cmocka_unit_test_teardown(name, tear_down)

static int check(struct bytes fields)
{
    const unsigned known[] = {TAG_NEEDED, TAG_GROUP};
    return fields_check(fields, known, COUNT_OF(known));
}

/* Replaces `out` with one field whose value is what `out` held. */
static void enclose(unsigned tag)
{
    struct buffer inner = out;
    out = (struct buffer){0};
    size_t begun = field_begin(&out, tag);
    buffer_append(&out, buffer_data(&inner), buffer_size(&inner));
    field_end(&out, begun);
    buffer_free(&inner);
}

TEST(the_encoding_is_fixed)
{
    field_put_number(&out, TAG_NUMBER, 0x0102);
    field_put_text(&out, TAG_TEXT, "hi");
    field_end(&out, field_begin(&out, TAG_GROUP));
    assert_bytes_equal(buffer_bytes(&out), BYTES(NUMBER_FIELD TEXT_FIELD EMPTY_GROUP));
}

TEST(fields_are_read_in_any_order_past_those_that_are_unknown)
{
    char text[3];
    struct record fields = {.rest = BYTES(EMPTY_GROUP NUMBER_FIELD TEXT_FIELD)};
    field_get_text(&fields, TAG_TEXT, text, sizeof text);
    assert_string_equal(text, "hi");
    assert_int_equal(field_get_number(&fields, TAG_NUMBER, 0x0102), 0x0102);
    assert_bytes_equal(field_get_bytes(&fields, TAG_TEXT), BYTES("hi"));
    assert_false(fields.failed);
}

TEST(zero_and_the_empty_string_are_not_written_and_are_what_an_absent_field_reads_as)
{
    field_put_number(&out, TAG_NUMBER, 0);
    field_put_text(&out, TAG_TEXT, "");
    assert_int_equal(buffer_size(&out), 0);

    char text[] = "old";
    struct record fields = {.rest = BYTES(EMPTY_GROUP)};
    assert_int_equal(field_get_number(&fields, TAG_NUMBER, 0), 0);
    field_get_text(&fields, TAG_TEXT, text, sizeof text);
    assert_string_equal(text, "");
    assert_false(fields.failed);
}

TEST(a_tag_that_repeats_is_read_in_order)
{
    field_put_text(&out, TAG_TEXT, "one");
    field_put_number(&out, TAG_NUMBER, 1);
    field_put_bytes(&out, TAG_TEXT, BYTES("t\0o"));
    field_put_number(&out, TAG_NUMBER, 2);

    struct record fields = record_of(&out), value;
    assert_int_equal(field_get_number(&fields, TAG_NUMBER, 2), 1);
    assert_true(field_next(&fields, TAG_TEXT, &value));
    assert_bytes_equal(value.rest, BYTES("one"));
    assert_true(field_next(&fields, TAG_TEXT, &value));
    assert_bytes_equal(value.rest, BYTES("t\0o"));
    assert_false(field_next(&fields, TAG_TEXT, &value));
    assert_false(fields.failed);
}

TEST(a_nested_field_is_seen_only_from_inside_its_group)
{
    field_put_number(&out, TAG_NUMBER, UINT64_MAX);
    enclose(TAG_GROUP);
    struct record fields = record_of(&out), group;
    assert_int_equal(field_get_number(&fields, TAG_NUMBER, UINT64_MAX), 0);
    assert_true(field_next(&fields, TAG_GROUP, &group));
    assert_int_equal(field_get_number(&group, TAG_NUMBER, UINT64_MAX), UINT64_MAX);
}

TEST(after_a_number_past_its_limit_everything_reads_as_absent)
{
    struct record fields = {.rest = BYTES(NUMBER_FIELD TEXT_FIELD)};
    assert_int_equal(field_get_number(&fields, TAG_NUMBER, 0x0101), 0);
    assert_int_equal(field_get_bytes(&fields, TAG_TEXT).size, 0);
    assert_true(fields.failed);
}

TEST(a_number_must_be_eight_bytes)
{
    field_put_bytes(&out, TAG_NUMBER, BYTES("1234567"));
    field_put_bytes(&out, TAG_TEXT, BYTES("123456789"));
    for (unsigned tag = TAG_NUMBER; tag <= TAG_TEXT; tag++) {
        struct record fields = record_of(&out);
        assert_int_equal(field_get_number(&fields, tag, UINT64_MAX), 0);
        assert_true(fields.failed);
    }
}

TEST(a_text_must_fit_and_hold_no_nul)
{
    field_put_bytes(&out, TAG_TEXT, BYTES("long"));
    field_put_bytes(&out, TAG_OPTIONAL, BYTES("x\0"));
    for (unsigned tag = TAG_TEXT; tag <= TAG_OPTIONAL; tag++) {
        char text[4];
        struct record fields = record_of(&out);
        field_get_text(&fields, tag, text, sizeof text);
        assert_string_equal(text, "");
        assert_true(fields.failed);
    }
}

TEST(a_field_cut_anywhere_is_malformed)
{
    for (size_t size = 1; size < BYTES(NUMBER_FIELD).size; size++) {
        struct record fields = {.rest = {NUMBER_FIELD, size}};
        assert_int_equal(check(fields.rest), -EBADMSG);
        assert_int_equal(field_get_number(&fields, TAG_NUMBER, UINT64_MAX), 0);
        assert_true(fields.failed);
    }
}

TEST(only_an_unknown_tag_that_must_be_understood_is_refused)
{
    field_put_number(&out, TAG_OPTIONAL, 1);
    field_put_number(&out, TAG_NEEDED, 1);
    assert_int_equal(check(buffer_bytes(&out)), 0);
    field_put_number(&out, TAG_UNKNOWN, 1);
    field_put_number(&out, TAG_NEEDED, 1);
    assert_int_equal(check(buffer_bytes(&out)), -ENOTSUP);
}

TEST(the_check_looks_inside_nested_fields_and_no_others)
{
    field_put_number(&out, TAG_UNKNOWN, 1);
    enclose(TAG_GROUP);
    assert_int_equal(check(buffer_bytes(&out)), -ENOTSUP);
    enclose(TAG_NEEDED);
    assert_int_equal(check(buffer_bytes(&out)), 0);

    field_put_text(&out, TAG_GROUP, "not fields");
    assert_int_equal(check(buffer_bytes(&out)), -EBADMSG);
}

TEST(groups_nest_eight_deep_and_no_more)
{
    for (int depth = 0; depth < 8; depth++)
        enclose(TAG_GROUP);
    assert_int_equal(check(buffer_bytes(&out)), 0);
    enclose(TAG_GROUP);
    assert_int_equal(check(buffer_bytes(&out)), -EBADMSG);
}

TEST_MAIN(SCENARIO(the_encoding_is_fixed),
          SCENARIO(fields_are_read_in_any_order_past_those_that_are_unknown),
          SCENARIO(zero_and_the_empty_string_are_not_written_and_are_what_an_absent_field_reads_as),
          SCENARIO(a_tag_that_repeats_is_read_in_order),
          SCENARIO(a_nested_field_is_seen_only_from_inside_its_group),
          SCENARIO(after_a_number_past_its_limit_everything_reads_as_absent),
          SCENARIO(a_number_must_be_eight_bytes), SCENARIO(a_text_must_fit_and_hold_no_nul),
          SCENARIO(a_field_cut_anywhere_is_malformed),
          SCENARIO(only_an_unknown_tag_that_must_be_understood_is_refused),
          SCENARIO(the_check_looks_inside_nested_fields_and_no_others),
          SCENARIO(groups_nest_eight_deep_and_no_more))
