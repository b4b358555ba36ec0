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
    {"1m", 60000}, {"0.5h", 1800000}, {".5", 500}, {"15 s", 15000}, {"15S", 15000},
    {" 15 Seconds ", 15000}, {"500MS", 500}, {"500 msec", 500}, {"1min", 60000}, {"1MIN", 60000},
    {"1m30s", 90000}, {"1M30S", 90000}, {"1min 05s", 65000}, {"1m30", 90000}, {"1H30M", 5400000},
    {"2d", 172800000}, {"1 week", 604800000},
    {"9223372036854775807h", -ERANGE}, {"1s9223372036854775807ms", -ERANGE}, {"0.5ms", -EINVAL},
    {"0.0001", -EINVAL}, {"", -EINVAL}, {".", -EINVAL}, {"1.", -EINVAL}, {"1.2.3", -EINVAL},
    {"1e3", -EINVAL}, {"s", -EINVAL}, {"-1s", -EINVAL}, {"1,5s", -EINVAL}, {"1 500", -EINVAL},
    {"1s1s", -EINVAL}, {"1M 2d", -EINVAL}, {"1M", -EINVAL}, {"1h30", -EINVAL}, {"1mo", -EINVAL}, {0}};

static const struct example sizes[] = {
    {"10", 10}, {"10B", 10}, {"64KiB", 65536}, {"1.5MiB", 1572864}, {"8GiB", 8589934592},
    {"1k", 1024}, {"64M", 64 << 20}, {"64m", 64 << 20}, {"64 MiB", 64 << 20}, {"64mib", 64 << 20},
    {"64Mi", 64 << 20}, {"1T", 1099511627776}, {"1G 512M", 3 << 29}, {"1.1K", 1126},
    {"10 bytes", 10}, {"9999999999GiB", -ERANGE}, {"0.5B", -EINVAL}, {"1MB", -EINVAL},
    {"1kb", -EINVAL}, {"1G 5", -EINVAL}, {"1s", -EINVAL}, {0}};
/* clang-format on */

TEST(texts_are_read_exactly_or_refused)
{
    check(quantity_parse_number, numbers);
    check(quantity_parse_duration, durations);
    check(quantity_parse_size, sizes);
}

TEST(a_text_with_two_meanings_is_told_both)
{
    assert_non_null(strstr(quantity_size_ambiguity("64MB"), "1000000 or 1048576 bytes"));
    assert_non_null(strstr(quantity_size_ambiguity("4 kb"), "1000 or 1024 bytes"));
    assert_non_null(
        strstr(quantity_duration_ambiguity("1 M"), "minutes or, as in systemd, months"));
    assert_non_null(strstr(quantity_duration_ambiguity("1h30"), "give it a unit"));
    assert_null(quantity_size_ambiguity("64M"));
    assert_null(quantity_duration_ambiguity("soon"));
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
          cmocka_unit_test(a_text_with_two_meanings_is_told_both),
          cmocka_unit_test(formatting_uses_the_largest_whole_unit),
          cmocka_unit_test(what_is_formatted_reads_back))
