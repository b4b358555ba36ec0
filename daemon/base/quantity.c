#include "base/quantity.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct unit {
    const char *suffix;
    int64_t factor;
};

/* Largest first. The empty suffix, which is what a bare number means, ends each table. */
static const struct unit plain_units[] = {{"", 1}};
static const struct unit duration_units[] = {
    {"h", 3600000}, {"m", 60000}, {"s", 1000}, {"ms", 1}, {"", 1000}};
static const struct unit size_units[] = {
    {"GiB", 1 << 30}, {"MiB", 1 << 20}, {"KiB", 1 << 10}, {"B", 1}, {"", 1}};

/* In integers throughout, so that "0.1s" is exactly 100 ms. */
static int parse(const char *text, const struct unit *unit, int64_t *value)
{
    if (!isdigit((unsigned char)text[0]) || (text[0] == '0' && isdigit((unsigned char)text[1])))
        return -EINVAL;

    int64_t digits = 0, divisor = 1;
    const char *point = NULL;
    for (; isdigit((unsigned char)*text) || (*text == '.' && !point); text++) {
        if (*text == '.')
            point = text;
        else if (__builtin_mul_overflow(digits, 10, &digits) ||
                 __builtin_add_overflow(digits, *text - '0', &digits) ||
                 (point && __builtin_mul_overflow(divisor, 10, &divisor)))
            return -ERANGE;
    }
    if (point && divisor == 1)
        return -EINVAL;

    for (; strcmp(text, unit->suffix) != 0; unit++)
        if (!unit->suffix[0])
            return -EINVAL;
    if (__builtin_mul_overflow(digits, unit->factor, &digits))
        return -ERANGE;
    if (digits % divisor != 0)
        return -EINVAL;
    *value = digits / divisor;
    return 0;
}

int quantity_parse_number(const char *text, int64_t *number)
{
    return strchr(text, '.') ? -EINVAL : parse(text, plain_units, number);
}

int quantity_parse_duration(const char *text, int64_t *duration_ms)
{
    return parse(text, duration_units, duration_ms);
}

int quantity_parse_size(const char *text, int64_t *size_bytes)
{
    return parse(text, size_units, size_bytes);
}

static const char *format(int64_t value, const struct unit *unit, char text[QUANTITY_TEXT_SIZE])
{
    while (value % unit->factor != 0)
        unit++;
    snprintf(text, QUANTITY_TEXT_SIZE, "%" PRId64 "%s", value / unit->factor,
             value ? unit->suffix : "");
    return text;
}

const char *quantity_format_duration(int64_t duration_ms, char text[QUANTITY_TEXT_SIZE])
{
    return format(duration_ms, duration_units, text);
}

const char *quantity_format_size(int64_t size_bytes, char text[QUANTITY_TEXT_SIZE])
{
    return format(size_bytes, size_units, text);
}
