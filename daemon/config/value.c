#include "config/value.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/list.h"
#include "base/quantity.h"

/* "Round-Robin" and "roundrobin" are both "round_robin". */
static bool is_same_word(const char *word, const char *text)
{
    for (;; word++, text++) {
        word += strspn(word, "_");
        text += strspn(text, "_- ");
        if (!*word || *word != tolower((unsigned char)*text))
            return !*word && !*text;
    }
}

/* Returns the word's index in a list that ends with NULL; or -1. */
static int find_word(const char *const *words, const char *text)
{
    for (int i = 0; words[i]; i++)
        if (is_same_word(words[i], text))
            return i;
    return -1;
}

static int find_choice(const char *const *choices, const char *text)
{
    static const char *const synonyms[][2] = {{"postgres", "postgresql"},
                                              {"leastconn", "least_connections"},
                                              {"false", "none"},
                                              {"off", "none"},
                                              {"no", "none"}};
    for (size_t i = 0; i < COUNT_OF(synonyms); i++)
        if (is_same_word(synonyms[i][0], text))
            return find_word(choices, synonyms[i][1]);
    return find_word(choices, text);
}

static int parse_boolean(const char *text, int64_t *number)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1", NULL};
    int index = *text == '-' ? -1 : find_word(words, text);
    *number = index % 2;
    return index < 0 ? -EINVAL : 0;
}

/* Always octal. Its range leaves out every mode that was written in decimal, such as 432. */
static int parse_mode(const char *text, int64_t *number)
{
    if (text[strspn(text, "01234567")])
        return -EINVAL;
    *number = strtoll(text, NULL, 8);
    return 0;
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
    case SETTING_MODE:
        return parse_mode(text, number);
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

static int append_target(struct targets *targets, const char *text, bool to_listen,
                         const char **cause)
{
    struct target target;
    if ((*cause = to_listen ? target_parse_listen(text, &target) : target_parse(text, &target)))
        return -EINVAL;
    for (size_t i = 0; i < targets->count; i++) {
        if (strcmp(targets->items[i].text, text) == 0) {
            *cause = "it is in the list twice";
            return -EINVAL;
        }
        if (to_listen && targets_overlap(&targets->items[i], &target)) {
            *cause = "it overlaps an earlier address in the list";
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
    case SETTING_TEXTS:
        return *text ? texts_append(field, text) : -EINVAL;
    case SETTING_TARGETS:
    case SETTING_ADDRESSES:
        return append_target(field, text, setting->type == SETTING_ADDRESSES, cause);
    case SETTING_NETWORKS:
        return append_network(field, text, cause);
    case SETTING_CHOICE:
        if ((number = find_choice(setting->choices, text)) < 0)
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
    case SETTING_MODE:
        buffer_printf(out, "an octal mode from %04" PRIo64 " to %04" PRIo64 ", as in \"0660\"",
                      (uint64_t)setting->min, (uint64_t)setting->max);
        break;
    case SETTING_ADDRESSES:
        buffer_printf(out, "a quoted address, as in \"127.0.0.1:7007\", or a list of 1 to %" PRId64,
                      setting->max);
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
    } else if (setting->type == SETTING_TARGETS || setting->type == SETTING_ADDRESSES) {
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
