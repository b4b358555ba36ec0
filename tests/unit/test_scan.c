/* What libconfig is given in place of the spellings that its versions read differently. */
#include "unit.h"

#include "config/scan.h"

static void on_complaint(void *text, unsigned line, const char *key, const char *cause)
{
    fail_msg("%s:%u: %s: %s", (const char *)text, line, key, cause);
}

TEST(each_spelling_becomes_one_that_every_version_reads_alike)
{
    static const char *const examples[][2] = {
        {"a = \"\\a\\b\\v\";", "a = \"\\\\a\\\\b\\\\v\";"},
        {"a = \"\\\\a \\\\\\b \\n \\\"\\v\";", "a = \"\\\\a \\\\\\\\b \\n \\\"\\\\v\";"},
        {"a = 0xFFFFFFFFL; b = 0x80000000LL;", "a = 4294967295L; b = 2147483648L;"},
        {"a = 4294967376; b = -1; c = 0.5;", "a = 4294967376L; b = -1L; c = 0.5;"},
        {"a = [\"x\", # y\n]; b = ({},);", "a = [\"x\"  # y\n]; b = ({} );"},
        {"# \\a 0x1\na1 = \"0x1,]\";", "# \\a 0x1\na1 = \"0x1,]\";"},
    };
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        const char *text = examples[i][0];
        struct buffer portable = {0};
        assert_int_equal(scan_config(text, strlen(text), &portable, on_complaint, (void *)text), 0);
        assert_string_equal(buffer_data(&portable), examples[i][1]);
        buffer_free(&portable);
    }
}

static bool asks_for_json(const char *text)
{
    return scan_has_setting(text, strlen(text), "format", "json");
}

TEST(only_a_real_setting_of_the_top_level_is_found)
{
    assert_true(asks_for_json("a = { b = 01; };\nformat /* c */ : \"Json\""));
    assert_false(asks_for_json("# format = \"json\";\n/* format = \"json\"; */"));
    assert_false(asks_for_json("a = { format = \"json\"; }; b = \"json\"; format = \"jsonl\";"));
}

TEST_MAIN(cmocka_unit_test(each_spelling_becomes_one_that_every_version_reads_alike),
          cmocka_unit_test(only_a_real_setting_of_the_top_level_is_found))
