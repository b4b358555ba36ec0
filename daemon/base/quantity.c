#include "base/quantity.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define BLANKS " \t"
#define MINUTE_MS 60000

struct unit {
    const char *names[6]; /* The first is the one that is printed. */
    int64_t factor;
    const char *ambiguity; /* If set, the unit is refused for this reason. */
};

struct scale {
    const struct unit *units; /* Largest first. One with no name ends the table. */
    int64_t bare_factor;      /* Of a number with no unit. */
    int64_t printed_max;      /* No larger unit is printed. */
    int64_t rounded_min;      /* From this unit up, a fraction that is left over is dropped. */
};

/* clang-format off */
static const struct unit duration_units[] = {
    {{"w", "week", "weeks"}, 604800000, NULL},
    {{"d", "day", "days"}, 86400000, NULL},
    {{"h", "hr", "hrs", "hour", "hours"}, 3600000, NULL},
    {{"m", "min", "mins", "minute", "minutes"}, MINUTE_MS, NULL},
    {{"s", "sec", "secs", "second", "seconds"}, 1000, NULL},
    {{"ms", "msec", "msecs", "millisecond", "milliseconds"}, 1, NULL},
    {{NULL}, 0, NULL},
};

#define TWO_SIZES(prefix, decimal, binary) \
    prefix "B can mean " decimal " or " binary " bytes: write " prefix "iB for the second, " \
    "or the number of bytes"

static const struct unit size_units[] = {
    {{"TiB", "Ti", "T"}, INT64_C(1) << 40, NULL},
    {{"GiB", "Gi", "G"}, 1 << 30, NULL},
    {{"MiB", "Mi", "M"}, 1 << 20, NULL},
    {{"KiB", "Ki", "K"}, 1 << 10, NULL},
    {{"B", "byte", "bytes"}, 1, NULL},
    {{"TB"}, 0, TWO_SIZES("T", "1000000000000", "1099511627776")},
    {{"GB"}, 0, TWO_SIZES("G", "1000000000", "1073741824")},
    {{"MB"}, 0, TWO_SIZES("M", "1000000", "1048576")},
    {{"KB"}, 0, TWO_SIZES("K", "1000", "1024")},
    {{NULL}, 0, NULL},
};
/* clang-format on */

static const struct scale durations = {duration_units, 1000, 3600000, INT64_MAX};
static const struct scale sizes = {size_units, 1, 1 << 30, 1 << 10};

/* In integers, so that "0.1s" is exactly 100 ms. */
struct decimal {
    int64_t digits, divisor;
};

static int take_decimal(const char **text, struct decimal *number)
{
    const char *at = *text, *point = NULL;
    *number = (struct decimal){.divisor = 1};
    for (; isdigit((unsigned char)*at) || (*at == '.' && !point); at++) {
        if (*at == '.')
            point = at;
        else if (__builtin_mul_overflow(number->digits, 10, &number->digits) ||
                 __builtin_add_overflow(number->digits, *at - '0', &number->digits) ||
                 (point && __builtin_mul_overflow(number->divisor, 10, &number->divisor)))
            return -ERANGE;
    }
    if (at == *text || (point && number->divisor == 1))
        return -EINVAL;
    *text = at + strspn(at, BLANKS);
    return 0;
}

static const struct unit *take_unit(const char **text, const struct unit *unit)
{
    size_t size = strcspn(*text, BLANKS ".0123456789");
    for (; unit->names[0]; unit++) {
        for (const char *const *name = unit->names; *name; name++) {
            if (strlen(*name) == size && strncasecmp(*name, *text, size) == 0) {
                *text += size + strspn(*text + size, BLANKS);
                return unit;
            }
        }
    }
    return NULL;
}

static int add_part(const struct scale *scale, struct decimal number, int64_t factor, int64_t *sum)
{
    int64_t product;
    if (__builtin_mul_overflow(number.digits, factor, &product) ||
        __builtin_add_overflow(*sum, product / number.divisor, sum))
        return -ERANGE;
    return product % number.divisor == 0 || factor >= scale->rounded_min ? 0 : -EINVAL;
}

/* Adds up parts such as "1h" and "30m", each in a smaller unit than the one before it. */
static int parse(const char *text, const struct scale *scale, int64_t *value,
                 const char **ambiguity)
{
    int64_t sum = 0, last_factor = INT64_MAX;
    text += strspn(text, BLANKS);
    do {
        struct decimal number;
        int result = take_decimal(&text, &number);
        if (result < 0)
            return result;

        const char *name = text;
        const struct unit *unit = take_unit(&text, scale->units);
        bool is_first = last_factor == INT64_MAX;
        int64_t factor = unit ? unit->factor : scale->bare_factor;
        if ((!unit && *text) || factor >= last_factor)
            return -EINVAL;

        if (unit && unit->ambiguity)
            *ambiguity = unit->ambiguity;
        else if (factor == MINUTE_MS && is_first && !*text && *name == 'M' &&
                 !isalpha((unsigned char)name[1]))
            *ambiguity = "M can mean minutes or, as in systemd, months: write min, or d for days";
        else if (!unit && !is_first && last_factor != MINUTE_MS)
            *ambiguity = "its last number can be in the next smaller unit or, as in systemd, in "
                         "seconds or bytes: give it a unit";
        if (*ambiguity)
            return -EINVAL;
        if ((result = add_part(scale, number, factor, &sum)) < 0)
            return result;
        last_factor = factor;
    } while (*text);
    *value = sum;
    return 0;
}

int quantity_parse_number(const char *text, int64_t *number)
{
    if (text[strspn(text, "0123456789")] || (text[0] == '0' && text[1]))
        return -EINVAL;
    struct decimal whole;
    int result = take_decimal(&text, &whole);
    if (result == 0)
        *number = whole.digits;
    return result;
}

int quantity_parse_duration(const char *text, int64_t *duration_ms)
{
    return parse(text, &durations, duration_ms, &(const char *){NULL});
}

int quantity_parse_size(const char *text, int64_t *size_bytes)
{
    return parse(text, &sizes, size_bytes, &(const char *){NULL});
}

static const char *find_ambiguity(const char *text, const struct scale *scale)
{
    const char *ambiguity = NULL;
    parse(text, scale, &(int64_t){0}, &ambiguity);
    return ambiguity;
}

const char *quantity_duration_ambiguity(const char *text)
{
    return find_ambiguity(text, &durations);
}

const char *quantity_size_ambiguity(const char *text)
{
    return find_ambiguity(text, &sizes);
}

static const char *format(int64_t value, const struct scale *scale, char text[QUANTITY_TEXT_SIZE])
{
    const struct unit *unit = scale->units;
    while (unit->factor > scale->printed_max || value % unit->factor != 0)
        unit++;
    snprintf(text, QUANTITY_TEXT_SIZE, "%" PRId64 "%s", value / unit->factor,
             value ? unit->names[0] : "");
    return text;
}

const char *quantity_format_duration(int64_t duration_ms, char text[QUANTITY_TEXT_SIZE])
{
    return format(duration_ms, &durations, text);
}

const char *quantity_format_size(int64_t size_bytes, char text[QUANTITY_TEXT_SIZE])
{
    return format(size_bytes, &sizes, text);
}
