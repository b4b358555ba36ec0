#include "config/scan.h"

#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* libconfig compares each key with all before it in its group, which takes quadratic time. */
#define GROUP_KEYS_MAX 512
#define GROUP_DEPTH_MAX 16
#define TEXT_OF(macro) QUOTED(macro)
#define QUOTED(text) #text

struct scanner {
    const char *at, *end;
    unsigned line;
    char word[64], key[64];
    char previous; /* The first byte of the last token; '\0' after one that was refused. */
    unsigned depth, keys[GROUP_DEPTH_MAX + 1]; /* Of the top level, and of each open group. */
    const char *comma;                         /* The last one. */
    const char *copied;                        /* The text before this is in `portable`. */
    struct buffer *portable;                   /* Or NULL. */
    scan_complaint *complain;
    void *arg;
};

static void problem(struct scanner *scanner, const char *cause)
{
    scanner->complain(scanner->arg, scanner->line, scanner->key, cause);
}

static void replace(struct scanner *scanner, const char *from, const char *to, const char *text)
{
    if (!scanner->portable)
        return;
    buffer_append(scanner->portable, scanner->copied, (size_t)(from - scanner->copied));
    buffer_append(scanner->portable, text, strlen(text));
    scanner->copied = to;
}

static bool looking_at(const struct scanner *scanner, const char *text)
{
    size_t size = strlen(text);
    return (size_t)(scanner->end - scanner->at) >= size && memcmp(scanner->at, text, size) == 0;
}

static void skip_to(struct scanner *scanner, const char *to)
{
    for (; scanner->at < to; scanner->at++)
        scanner->line += *scanner->at == '\n';
}

static const char *find(const struct scanner *scanner, size_t from, const char *text)
{
    return memmem(scanner->at + from, (size_t)(scanner->end - scanner->at) - from, text,
                  strlen(text));
}

static void skip_line(struct scanner *scanner)
{
    const char *newline = find(scanner, 0, "\n");
    skip_to(scanner, newline ? newline : scanner->end);
}

static void scan_comment(struct scanner *scanner)
{
    const char *close = find(scanner, 2, "*/");
    if (!close)
        scanner->complain(scanner->arg, scanner->line, "",
                          "unclosed comment: with no */ it would hide the rest of the file");
    skip_to(scanner, close ? close + 2 : scanner->end);
}

static void scan_string(struct scanner *scanner)
{
    if (scanner->previous == '"')
        problem(scanner, "two strings side by side would be joined: put a comma between them");
    scanner->previous = '"';
    for (scanner->at++; scanner->at < scanner->end && *scanner->at != '\n'; scanner->at++) {
        if (*scanner->at == '"') {
            scanner->at++;
            return;
        }
        if (looking_at(scanner, "\\x00") || looking_at(scanner, "\\X00"))
            problem(scanner, "a string cannot hold \\x00");
        /* These are a backslash and a letter before libconfig 1.8, and so they stay. */
        if (looking_at(scanner, "\\a") || looking_at(scanner, "\\b") || looking_at(scanner, "\\v"))
            replace(scanner, scanner->at, scanner->at, "\\");
        if (looking_at(scanner, "\\\\") || looking_at(scanner, "\\\""))
            scanner->at++;
    }
    scanner->previous = '\0';
    problem(scanner, "unclosed string: the quote that opens it has no partner on this line");
}

/* The word from `start` has been read. */
static void scan_number(struct scanner *scanner, const char *start)
{
    const char *digits = start + (*start == '-' || *start == '+');
    bool is_hex = strncasecmp(digits, "0x", 2) == 0;
    char *rest, decimal[sizeof "-9223372036854775808L"];
    errno = 0;
    long long value = strtoll(start, &rest, is_hex ? 16 : 10);
    bool is_integer = rest > start && rest + MIN(strspn(rest, "L"), 2) == scanner->at;

    if (digits[0] == '0' && isdigit((unsigned char)digits[1])) {
        problem(scanner, "a leading zero may or may not mean octal: leave it out");
    } else if (is_integer && errno == ERANGE) {
        problem(scanner, "the number is too large");
    } else if (is_integer) {
        /* libconfig 1.5 wraps a large number that has no L, and versions differ over hex. */
        snprintf(decimal, sizeof decimal, "%lldL", value);
        replace(scanner, start, scanner->at, decimal);
    } else {
        (void)strtod(start, &rest);
        if (rest != scanner->at || is_hex)
            problem(scanner, "this is not a number; one with a unit needs quotes, as in \"30s\"");
    }
}

static bool is_word_byte(char byte)
{
    return isalnum((unsigned char)byte) || (byte && strchr("_-+.*", byte));
}

static bool awaits_value(const struct scanner *scanner)
{
    return scanner->previous == '=' || scanner->previous == ':';
}

static void scan_word(struct scanner *scanner)
{
    const char *start = scanner->at;
    size_t size = 0;
    for (; scanner->at < scanner->end && is_word_byte(*scanner->at); scanner->at++)
        if (size < sizeof scanner->word - 1)
            scanner->word[size++] = *scanner->at;
    scanner->word[size] = '\0';
    if (!isalpha((unsigned char)scanner->word[0]) && scanner->word[0] != '*')
        scan_number(scanner, start);
    else if (awaits_value(scanner) && strcasecmp(scanner->word, "true") != 0 &&
             strcasecmp(scanner->word, "false") != 0)
        problem(scanner, "its value is missing or lacks quotes; only a number, true and false "
                         "need none");
    scanner->previous = scanner->word[0];
}

/* Returns false, having complained, once a group is too large or too deep. */
static bool count_keys(struct scanner *scanner, unsigned char byte)
{
    const char *cause = NULL;
    if (byte == '{' && scanner->depth == GROUP_DEPTH_MAX)
        cause = "groups are nested more than " TEXT_OF(GROUP_DEPTH_MAX) " deep";
    else if (byte == '{')
        scanner->keys[++scanner->depth] = 0;
    else if (byte == '}' && scanner->depth > 0)
        scanner->depth--;
    else if ((byte == '=' || byte == ':') && ++scanner->keys[scanner->depth] > GROUP_KEYS_MAX)
        cause = "too many keys: a group, or the top level, can have " TEXT_OF(GROUP_KEYS_MAX);
    if (cause)
        scanner->complain(scanner->arg, scanner->line, "", cause);
    return !cause;
}

/* libconfig 1.5 refuses a comma that no entry follows, and 1.7 takes any number of them. */
static void scan_comma(struct scanner *scanner, unsigned char byte)
{
    if (byte == ',' && scanner->previous && strchr(",[(", scanner->previous))
        problem(scanner, "a comma has no entry before it");
    if (byte == ',')
        scanner->comma = scanner->at;
    else if ((byte == ']' || byte == ')') && scanner->previous == ',')
        replace(scanner, scanner->comma, scanner->comma + 1, " ");
}

static void scan_punctuation(struct scanner *scanner)
{
    unsigned char byte = (unsigned char)*scanner->at;
    if (!count_keys(scanner, byte)) {
        scanner->at = scanner->end;
        return;
    }
    if (byte == ';' && awaits_value(scanner))
        problem(scanner, "its value is missing");
    scan_comma(scanner, byte);

    if (byte == '=' || byte == ':')
        memcpy(scanner->key, scanner->word, sizeof scanner->key);
    else if (byte == ';' || byte == '}')
        scanner->key[0] = '\0';
    if (!isspace(byte))
        scanner->previous = *scanner->at;

    if (looking_at(scanner, "@include")) {
        /* libconfig calls exit() on some bad includes, which would stop a running daemon. */
        scanner->complain(scanner->arg, scanner->line, "@include",
                          "not supported: write include = \"PATH\"; instead");
        skip_line(scanner);
    } else if (byte > '~' || byte == '\'' || byte == '\v' || (byte < ' ' && !isspace(byte))) {
        problem(scanner, "only plain ASCII, and straight double quotes, can stand outside a "
                         "string: look for a single or curly quote, or a no-break space");
        skip_line(scanner);
    } else {
        skip_to(scanner, scanner->at + 1);
    }
}

/* Faults that make the rest of the scan meaningless. */
static bool is_plain_text(struct scanner scanner)
{
    for (; scanner.at < scanner.end; skip_to(&scanner, scanner.at + 1)) {
        if (*scanner.at == '\0') {
            problem(&scanner, "the file holds a NUL byte; if it is UTF-16, save it as UTF-8");
            return false;
        }
        if (*scanner.at == '\r' && scanner.at + 1 < scanner.end && scanner.at[1] != '\n' &&
            scanner.at[1] != '\r' && scanner.at[1] != '\0') {
            problem(&scanner, "a line ends with a lone CR: save the file with LF or CRLF");
            return false;
        }
    }
    return true;
}

static void scan_token(struct scanner *scanner)
{
    if (looking_at(scanner, "#") || looking_at(scanner, "//"))
        skip_line(scanner);
    else if (looking_at(scanner, "/*"))
        scan_comment(scanner);
    else if (looking_at(scanner, "\""))
        scan_string(scanner);
    else if (is_word_byte(*scanner->at))
        scan_word(scanner);
    else
        scan_punctuation(scanner);
}

int scan_config(const char *text, size_t size, struct buffer *portable, scan_complaint *complain,
                void *arg)
{
    struct scanner scanner = {.at = text,
                              .end = text + size,
                              .line = 1,
                              .copied = text,
                              .portable = portable,
                              .complain = complain,
                              .arg = arg};
    if (is_plain_text(scanner))
        while (scanner.at < scanner.end)
            scan_token(&scanner);
    buffer_append(portable, scanner.copied, (size_t)(scanner.end - scanner.copied) + 1);
    return portable->failed ? -ENOMEM : 0;
}

static void ignore_complaint(void *arg, unsigned line, const char *key, const char *cause)
{
    (void)arg, (void)line, (void)key, (void)cause;
}

bool scan_has_setting(const char *text, size_t size, const char *key, const char *value)
{
    struct scanner scanner = {.at = text, .end = text + size, .complain = ignore_complaint};
    size_t value_size = strlen(value);
    for (; scanner.at < scanner.end; scan_token(&scanner))
        if (scanner.depth == 0 && strcmp(scanner.key, key) == 0 && scanner.at[0] == '"' &&
            strncasecmp(scanner.at + 1, value, value_size) == 0 &&
            scanner.at[value_size + 1] == '"')
            return true;
    return false;
}
