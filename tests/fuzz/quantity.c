/* Numbers, durations and sizes mean what strtold() says, and survive being printed. */
#include "base/quantity.h"

#include <errno.h>

#include "fuzz.h"

struct unit {
    const char *prefix; /* Of each of its names. The first that matches counts. */
    long double factor;
};

struct kind {
    int (*parse)(const char *text, int64_t *value);
    const char *(*format)(int64_t value, char text[QUANTITY_TEXT_SIZE]);
    const char *(*ambiguity)(const char *text);
    long double rounding; /* The most that each part may lose. */
    struct unit units[8];
};

/* clang-format off */
static const struct kind kinds[] = {
    {quantity_parse_number, NULL, NULL, 0, {{"", 1}}},
    {quantity_parse_duration, quantity_format_duration, quantity_duration_ambiguity, 0,
     {{"ms", 1}, {"mil", 1}, {"m", 60e3}, {"h", 3600e3}, {"d", 86400e3}, {"w", 604800e3}, {"", 1e3}}},
    {quantity_parse_size, quantity_format_size, quantity_size_ambiguity, 1,
     {{"k", 0x1p10}, {"m", 0x1p20}, {"g", 0x1p30}, {"t", 0x1p40}, {"", 1}}},
    {0},
};
/* clang-format on */

static void check_value(const struct kind *kind, const char *text, int64_t value)
{
    long double sum = 0, tolerance = (long double)value * 1e-18L;
    while (*text) {
        char *name;
        long double number = strtold(text, &name);
        assert(name > text);
        name += strspn(name, " \t");
        const struct unit *unit = kind->units;
        while (strncasecmp(name, unit->prefix, strlen(unit->prefix)) != 0)
            unit++;
        sum += number * unit->factor;
        tolerance += kind->rounding;
        text = name + strcspn(name, ".0123456789");
    }
    assert(value >= 0 && __builtin_fabsl(sum - (long double)value) <= tolerance);
}

static void check_kind(const struct kind *kind, const char *text)
{
    int64_t value = -1, again = -1;
    int result = kind->parse(text, &value);
    if (result < 0) {
        assert((result == -EINVAL || result == -ERANGE) && value == -1);
        return;
    }
    check_value(kind, text, value);
    if (kind->format) {
        char printed[QUANTITY_TEXT_SIZE];
        kind->parse(kind->format(value, printed), &again);
        assert(again == value && !kind->ambiguity(text));
    }
}

static void check(struct bytes input)
{
    char *text = text_of(input);
    for (const struct kind *kind = kinds; kind->parse; kind++)
        check_kind(kind, text);
    free(text);
}
