/* Numbers, durations and sizes. */
#include "unit.h"

#include "base/quantity.h"

struct example {
    const char *text;
    int64_t expected; /* The value, or a negative errno. */
};

static void check(int (*parse)(const char *, int64_t *), const struct example *example)
{
    for (; example->text; example++) {
        int64_t value = -1;
        int result = parse(example->text, &value);
        if ((result < 0 ? result : value) != example->expected || (result < 0 && value != -1))
            fail_msg("\"%s\" gave %d and %jd", example->text, result, (intmax_t)value);
    }
}

/* clang-format off */
static const struct example numbers[] = {
    {"0", 0}, {"4294967376", 4294967376}, {"9223372036854775807", INT64_MAX},
    {"9223372036854775808", -ERANGE}, {"", -EINVAL}, {"-1", -EINVAL}, {"+1", -EINVAL},
    {"010", -EINVAL}, {"0x10", -EINVAL}, {"1.0", -EINVAL}, {" 1", -EINVAL}, {"1 ", -EINVAL}, {0}};

static const struct example durations[] = {
    {"0", 0}, {"2", 2000}, {"0.1", 100}, {"0.001s", 1}, {"500ms", 500}, {"1.5s", 1500},
    {"1m", 60000}, {"0.5h", 1800000}, {"9223372036854775807h", -ERANGE}, {"0.5ms", -EINVAL},
    {"0.0001", -EINVAL}, {".5", -EINVAL}, {"1.", -EINVAL}, {"1.2.3", -EINVAL}, {"1 s", -EINVAL},
    {"1S", -EINVAL}, {"1e3", -EINVAL}, {"s", -EINVAL}, {"1m30s", -EINVAL}, {"-1s", -EINVAL}, {0}};

static const struct example sizes[] = {
    {"10", 10}, {"10B", 10}, {"64KiB", 65536}, {"1.5MiB", 1572864}, {"8GiB", 8589934592},
    {"9999999999GiB", -ERANGE}, {"0.5B", -EINVAL}, {"1MB", -EINVAL}, {"1k", -EINVAL}, {0}};
/* clang-format on */

TEST(texts_are_read_exactly_or_refused)
{
    check(quantity_parse_number, numbers);
    check(quantity_parse_duration, durations);
    check(quantity_parse_size, sizes);
}

TEST(formatting_uses_the_largest_whole_unit)
{
    char text[QUANTITY_TEXT_SIZE];
    assert_string_equal(quantity_format_duration(0, text), "0");
    assert_string_equal(quantity_format_duration(1500, text), "1500ms");
    assert_string_equal(quantity_format_duration(120000, text), "2m");
    assert_string_equal(quantity_format_size(1025, text), "1025B");
    assert_string_equal(quantity_format_size(1 << 20, text), "1MiB");
}

TEST(what_is_formatted_reads_back)
{
    srandom(1);
    for (int i = 0; i < 10000; i++) {
        char text[QUANTITY_TEXT_SIZE];
        int64_t value = (int64_t)(random_below(5000) << random_below(40)), read = -1;
        quantity_parse_duration(quantity_format_duration(value, text), &read);
        assert_int_equal(read, value);
        quantity_parse_size(quantity_format_size(value + 1024, text), &read);
        assert_int_equal(read, value + 1024);
    }
}

TEST_MAIN(cmocka_unit_test(texts_are_read_exactly_or_refused),
          cmocka_unit_test(formatting_uses_the_largest_whole_unit),
          cmocka_unit_test(what_is_formatted_reads_back))
