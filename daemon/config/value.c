#include "config/value.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/quantity.h"

/* Returns the word's index in a list that ends with NULL, in any case; or -1. */
static int find_word(const char *const *words, const char *word)
{
    for (int i = 0; words[i]; i++)
        if (strcasecmp(words[i], word) == 0)
            return i;
    return -1;
}

static int parse_boolean(const char *text, int64_t *number)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1", NULL};
    int index = find_word(words, text);
    *number = index % 2;
    return index < 0 ? -EINVAL : 0;
}

static int parse_number(const struct setting *setting, const char *text, int64_t *number,
                        const char **cause)
{
    switch (setting->type) {
    case SETTING_DURATION:
        *cause = quantity_duration_ambiguity(text);
        return quantity_parse_duration(text, number);
    case SETTING_SIZE:
        *cause = quantity_size_ambiguity(text);
        return quantity_parse_size(text, number);
    case SETTING_BOOLEAN:
        return parse_boolean(text, number);
    default:
        if (text[0] != '-')
            return quantity_parse_number(text, number);
        int result = quantity_parse_number(text + 1, number);
        *number = -*number;
        return result;
    }
}

int texts_append(struct texts *texts, const char *text)
{
    char **items = reallocarray(texts->items, texts->count + 1, sizeof *items);
    if (!items)
        return -ENOMEM;
    texts->items = items;
    if (!(items[texts->count] = strdup(text)))
        return -ENOMEM;
    texts->count++;
    return 0;
}

void texts_free(struct texts *texts)
{
    for (size_t i = 0; i < texts->count; i++)
        free(texts->items[i]);
    free(texts->items);
    *texts = (struct texts){0};
}

static int append_target(struct targets *targets, const char *text, const char **cause)
{
    struct target target;
    if ((*cause = target_parse(text, &target)))
        return -EINVAL;
    for (size_t i = 0; i < targets->count; i++) {
        if (strcmp(targets->items[i].text, text) == 0) {
            *cause = "it is in the list twice";
            return -EINVAL;
        }
    }
    struct target *items = reallocarray(targets->items, targets->count + 1, sizeof *items);
    if (!items)
        return -ENOMEM;
    targets->items = items;
    items[targets->count++] = target;
    return 0;
}

static int append_network(struct networks *networks, const char *text, const char **cause)
{
    struct network network;
    if ((*cause = network_parse(text, &network)))
        return -EINVAL;
    struct network *items = reallocarray(networks->items, networks->count + 1, sizeof *items);
    if (!items)
        return -ENOMEM;
    networks->items = items;
    items[networks->count++] = network;
    return 0;
}

int setting_parse(const struct setting *setting, const char *text, void *base, const char **cause)
{
    void *field = (char *)base + setting->offset;
    int64_t number = 0;
    *cause = NULL;

    switch (setting->type) {
    case SETTING_TEXT:
        number = (int64_t)strlen(text);
        if (number < setting->min || number > setting->max)
            return -EINVAL;
        free(*(char **)field);
        return (*(char **)field = strdup(text)) ? 0 : -ENOMEM;
    case SETTING_ADDRESS:
        if (strncmp(text, "unix:/", strlen("unix:/")) == 0)
            *cause = "lulld listens on TCP only; write HOST:PORT";
        else
            *cause = target_parse(text, field);
        return *cause ? -EINVAL : 0;
    case SETTING_TEXTS:
        return *text ? texts_append(field, text) : -EINVAL;
    case SETTING_TARGETS:
        return append_target(field, text, cause);
    case SETTING_NETWORKS:
        return append_network(field, text, cause);
    case SETTING_CHOICE:
        if ((number = find_word(setting->choices, text)) < 0)
            return -EINVAL;
        break;
    default:
        if (parse_number(setting, text, &number, cause) < 0 || number < setting->min ||
            number > setting->max)
            return -EINVAL;
    }
    *(int64_t *)field = number;
    return 0;
}

void setting_describe(const struct setting *setting, struct buffer *out)
{
    char min[QUANTITY_TEXT_SIZE], max[QUANTITY_TEXT_SIZE];
    switch (setting->type) {
    case SETTING_TEXT:
        buffer_printf(out, "a quoted string of %" PRId64 " to %" PRId64 " bytes", setting->min,
                      setting->max);
        break;
    case SETTING_INTEGER:
        buffer_printf(out, "a whole number from %" PRId64 " to %" PRId64, setting->min,
                      setting->max);
        break;
    case SETTING_BOOLEAN:
        buffer_printf(out, "true or false");
        break;
    case SETTING_DURATION:
        buffer_printf(out, "a duration from %s to %s in whole milliseconds (2, 0.5, \"500ms\")",
                      quantity_format_duration(setting->min, min),
                      quantity_format_duration(setting->max, max));
        break;
    case SETTING_SIZE:
        buffer_printf(out, "a size from %s to %s (4096, \"64KiB\", \"1MiB\")",
                      quantity_format_size(setting->min, min),
                      quantity_format_size(setting->max, max));
        break;
    case SETTING_CHOICE:
        for (size_t i = 0; setting->choices[i]; i++)
            buffer_printf(out, "%s\"%s\"", i == 0 ? "one of " : ", ", setting->choices[i]);
        break;
    case SETTING_ADDRESS:
        buffer_printf(out, "a quoted address, as in \"127.0.0.1:7007\"");
        break;
    case SETTING_TEXTS:
        buffer_printf(out,
                      "a list of %" PRId64 " to %" PRId64 " quoted strings, none of them empty",
                      setting->min, setting->max);
        break;
    case SETTING_TARGETS:
    case SETTING_NETWORKS:
        buffer_printf(out, "a list of %" PRId64 " to %" PRId64 " strings, as in [\"%s\"]",
                      setting->min, setting->max,
                      setting->type == SETTING_TARGETS ? "127.0.0.1:6379" : "10.0.0.0/8");
        break;
    }
}

/* Not for lists: a reload always applies those in place, so they are never compared. */
bool setting_equals(const struct setting *setting, const void *base, const void *other_base)
{
    const void *a = (const char *)base + setting->offset;
    const void *b = (const char *)other_base + setting->offset;
    if (setting->type == SETTING_ADDRESS)
        return strcmp(((const struct target *)a)->text, ((const struct target *)b)->text) == 0;
    if (setting->type != SETTING_TEXT)
        return *(const int64_t *)a == *(const int64_t *)b;
    const char *left = *(char *const *)a, *right = *(char *const *)b;
    return left && right ? strcmp(left, right) == 0 : left == right;
}

void setting_free(const struct setting *setting, void *base)
{
    void *field = (char *)base + setting->offset;
    if (setting->type == SETTING_TEXT) {
        free(*(char **)field);
        *(char **)field = NULL;
    } else if (setting->type == SETTING_TEXTS) {
        texts_free(field);
    } else if (setting->type == SETTING_TARGETS) {
        free(((struct targets *)field)->items);
        *(struct targets *)field = (struct targets){0};
    } else if (setting->type == SETTING_NETWORKS) {
        free(((struct networks *)field)->items);
        *(struct networks *)field = (struct networks){0};
    }
}

bool settings_have_key(const struct setting *table, const char *key)
{
    while (table->key && strcmp(table->key, key) != 0)
        table++;
    return table->key != NULL;
}
