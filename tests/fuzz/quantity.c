/* Numbers, durations and sizes mean what strtold() says, and survive being printed. */
#include "base/quantity.h"

#include <errno.h>

#include "fuzz.h"

struct unit {
    const char *suffix;
    long double factor;
};

struct kind {
    int (*parse)(const char *text, int64_t *value);
    const char *(*format)(int64_t value, char text[QUANTITY_TEXT_SIZE]);
    struct unit units[6];
};

static const struct kind kinds[] = {
    {quantity_parse_number, NULL, {{"", 1}}},
    {quantity_parse_duration,
     quantity_format_duration,
     {{"", 1e3}, {"ms", 1}, {"s", 1e3}, {"m", 60e3}, {"h", 3600e3}}},
    {quantity_parse_size,
     quantity_format_size,
     {{"", 1}, {"B", 1}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}}},
    {0},
};

static void check_kind(const struct kind *kind, const char *text)
{
    int64_t value = -1, again = -1;
    int result = kind->parse(text, &value);
    if (result < 0) {
        assert((result == -EINVAL || result == -ERANGE) && value == -1);
        return;
    }

    char *suffix, printed[QUANTITY_TEXT_SIZE];
    long double number = strtold(text, &suffix);
    const struct unit *unit = kind->units;
    while (unit->suffix && strcmp(unit->suffix, suffix) != 0)
        unit++;
    long double error = number * unit->factor - (long double)value;
    assert(unit->suffix && value >= 0 && __builtin_fabsl(error) <= (long double)value * 1e-18L);

    if (kind->format) {
        kind->parse(kind->format(value, printed), &again);
        assert(again == value);
    }
}

static void check(struct bytes input)
{
    char *text = text_of(input);
    for (const struct kind *kind = kinds; kind->parse; kind++)
        check_kind(kind, text);
    free(text);
}
