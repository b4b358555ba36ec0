/* The log's lines of JSON, whatever is printed into them. */
#include "unit.h"

#include "base/log_line.h"

/* Returns what follows the time and the level. */
__attribute__((format(printf, 1, 2))) static const char *json_of(const char *format, ...)
{
    static char line[PIPE_BUF + 1];
    struct log_entry entry = {.level = LOG_LEVEL_INFO};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(entry.text, sizeof entry.text, format, arguments);
    va_end(arguments);
    va_start(arguments, format);
    log_entry_find_fields(&entry, format, arguments);
    va_end(arguments);

    size_t size = log_line_compose(&entry, LOG_FORMAT_JSON, false, line);
    assert_in_range(size, 1, PIPE_BUF);
    assert_memory_equal(line + size - 3, "\"}\n", 3);
    line[size - 2] = '\0';
    return strstr(line, "\"info\",") + strlen("\"info\",");
}

TEST(only_the_format_makes_fields)
{
    assert_string_equal(json_of("%s up peer=%s count=%zu", "is", "7 forged=1", (size_t)5),
                        "\"event\":\"is up\",\"peer\":\"7 forged=1\",\"count\":5,"
                        "\"message\":\"is up peer=7 forged=1 count=5\"");
    assert_string_equal(
        json_of("down name=%.*s: %s", 1, "12", "x forged=1"),
        "\"event\":\"down\",\"name\":\"1\",\"message\":\"down name=1: x forged=1\"");
    assert_string_equal(json_of("got %s", "a=1 b=2"), "\"message\":\"got a=1 b=2\"");
}

TEST(optional_pairs_may_follow_the_last_value)
{
    assert_string_equal(json_of("end a=%d%s", -1, " b=2"),
                        "\"event\":\"end\",\"a\":-1,\"b\":\"2\",\"message\":\"end a=-1 b=2\"");
    assert_string_equal(json_of("end a=%d%s", 1, ": b=2"),
                        "\"event\":\"end\",\"a\":1,\"message\":\"end a=1: b=2\"");
}

TEST(utf8_is_kept_and_any_other_byte_is_replaced)
{
    static const char *const examples[][2] = {
        {"\"\\\n\x7f", "\\\"\\\\\\u000a\\u007f"},
        {"é€\xf0\x9f\x98\x80", "\\u00e9\\u20ac\\ud83d\\ude00"},
        {"\x80\xff\xc3\"", "\\ufffd\\ufffd\\ufffd\\\""},
        {"\xc0\xa2", "\\ufffd\\ufffd"},
        {"\xed\xa0\x80", "\\ufffd\\ufffd\\ufffd"},
        {"\xf4\x90\x80\x80", "\\ufffd\\ufffd\\ufffd\\ufffd"},
        {"\xe2\x82", "\\ufffd\\ufffd"},
    };
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        char expected[64];
        snprintf(expected, sizeof expected, "\"message\":\"%s\"", examples[i][1]);
        assert_string_equal(json_of("%s", examples[i][0]), expected);
    }
}

TEST(a_line_fits_in_one_write_at_any_length)
{
    char value[2 * LOG_TEXT_SIZE] = "";
    for (size_t size = 0; size < sizeof value - 1; size++) {
        assert_non_null(strstr(json_of("long a=%s b=%d", value, 1), "\"message\":\"long a="));
        value[size] = size % 7 ? '\1' : 'x';
    }
}

TEST_MAIN(cmocka_unit_test(only_the_format_makes_fields),
          cmocka_unit_test(optional_pairs_may_follow_the_last_value),
          cmocka_unit_test(utf8_is_kept_and_any_other_byte_is_replaced),
          cmocka_unit_test(a_line_fits_in_one_write_at_any_length))
