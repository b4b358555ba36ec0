#include "base/log.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/list.h"
#include "base/thread.h"

enum {
    QUEUE_BYTES = 1024 * 1024,
    RESERVED_BYTES = 64 * 1024, /* Of the queue, for the lines that account for a stop. */
    FLOOD_LINES = 20,
    FLOOD_WINDOW_MS = 5000,
    FLOOD_KINDS = 64,
};

/* The lines of one format string within one window. */
struct flood {
    const char *format;
    enum log_level level;
    uint64_t ends_ms, lines;
    char first_held_back[200];
};

static struct {
    _Atomic enum log_format format;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool started, finished, to_journal;
    size_t head, size; /* `queue` is a ring. It is static so that a lack of memory can be logged. */
    uint64_t lost_lines;
    uint64_t noted_lines; /* Those that a warning in the queue owns up to, */
    size_t note_end;      /* and how far from the head that warning ends. */
} state = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static char queue[QUEUE_BYTES];
static struct flood floods[FLOOD_KINDS];

static void write_out(const char *data, size_t size)
{
    while (size > 0) {
        ssize_t written = write(STDERR_FILENO, data, size);
        if (written >= 0) {
            data += written;
            size -= (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return;
        }
    }
}

/* The functions from here to write_lines() need the lock. */

static void enqueue(const struct log_entry *entry)
{
    char line[PIPE_BUF];
    size_t size = log_line_compose(entry, state.format, state.to_journal, line);
    if (!state.started) {
        write_out(line, size);
    } else if (state.size + size > QUEUE_BYTES - (state.finished ? 0 : RESERVED_BYTES)) {
        state.lost_lines++;
    } else {
        for (size_t i = 0; i < size; i++)
            queue[(state.head + state.size++) % QUEUE_BYTES] = line[i];
        pthread_cond_broadcast(&state.changed);
    }
}

static void report_lost_lines(void)
{
    if (state.lost_lines == 0)
        return;
    struct log_entry entry = {.level = LOG_LEVEL_WARNING, .event = BYTES("lost")};
    snprintf(entry.text, sizeof entry.text,
             "%" PRIu64 " log lines were lost: the log's reader is too slow", state.lost_lines);
    log_entry_add_field(&entry, "lines", entry.text, strcspn(entry.text, " "), true);
    state.noted_lines += state.lost_lines;
    state.lost_lines = 0;
    enqueue(&entry);
    state.note_end = state.size;
}

static void report_flood(const struct flood *flood)
{
    struct log_entry entry = {.level = flood->level, .event = BYTES("flood")};
    char count[sizeof "18446744073709551615"];
    snprintf(count, sizeof count, "%" PRIu64, flood->lines - FLOOD_LINES - 1);
    snprintf(entry.text, sizeof entry.text, "%.200s (and %s more like it)", flood->first_held_back,
             count);
    log_entry_add_field(&entry, "lines", count, strlen(count), true);
    enqueue(&entry);
}

/* Sums up the floods that have ended by `now_ms`, and returns when the next one will have. */
static uint64_t sum_up_floods(uint64_t now_ms)
{
    uint64_t next_ms = CLOCK_NEVER;
    for (struct flood *flood = floods; flood < floods + FLOOD_KINDS; flood++) {
        if (flood->ends_ms > now_ms) {
            if (flood->lines > FLOOD_LINES)
                next_ms = MIN(next_ms, flood->ends_ms);
            continue;
        }
        if (flood->lines > FLOOD_LINES)
            report_flood(flood);
        flood->format = NULL;
        flood->lines = 0;
    }
    return next_ms;
}

static struct flood *find_flood(const char *format)
{
    for (struct flood *flood = floods; flood < floods + FLOOD_KINDS; flood++)
        if (flood->format == format)
            return flood;
    return NULL;
}

static bool hold_back(enum log_level level, const char *format, const char *text)
{
    uint64_t now_ms = clock_now_ms();
    sum_up_floods(now_ms);
    struct flood *flood = find_flood(format);
    if (!flood && (flood = find_flood(NULL)))
        *flood = (struct flood){.format = format, .ends_ms = now_ms + FLOOD_WINDOW_MS};
    if (!flood || ++flood->lines <= FLOOD_LINES)
        return false;

    if (flood->lines == FLOOD_LINES + 1) {
        flood->level = level;
        snprintf(flood->first_held_back, sizeof flood->first_held_back, "%.199s", text);
        pthread_cond_broadcast(&state.changed);
    }
    return true;
}

/* Whole lines only, so that those of an old and a new process do not run into each other. */
static size_t copy_lines(char lines[PIPE_BUF])
{
    size_t whole = 0;
    for (size_t i = 0; i < MIN(state.size, PIPE_BUF); i++)
        if ((lines[i] = queue[(state.head + i) % QUEUE_BYTES]) == '\n')
            whole = i + 1;
    return whole;
}

static void *write_lines(void *unused)
{
    pthread_mutex_lock(&state.lock);
    while (!state.finished || state.size > 0) {
        uint64_t next_ms = sum_up_floods(clock_now_ms());
        if (state.size == 0) {
            thread_wait(&state.changed, &state.lock, next_ms);
            continue;
        }
        char lines[PIPE_BUF];
        size_t size = copy_lines(lines);
        pthread_mutex_unlock(&state.lock);
        write_out(lines, size);
        pthread_mutex_lock(&state.lock);

        state.head = (state.head + size) % QUEUE_BYTES;
        state.size -= size;
        state.note_end -= MIN(state.note_end, size);
        if (state.note_end == 0)
            state.noted_lines = 0;
        if (state.size == 0) {
            state.head = 0; /* A quiet log keeps to its first page. */
            report_lost_lines();
            pthread_cond_broadcast(&state.changed);
        }
    }
    pthread_mutex_unlock(&state.lock);
    return unused;
}

static bool stderr_is_journal(void)
{
    const char *journal = getenv("JOURNAL_STREAM");
    struct stat file;
    if (!journal || fstat(STDERR_FILENO, &file) < 0)
        return false;
    char own[48];
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
    return strcmp(own, journal) == 0;
}

int log_start(void)
{
    pthread_mutex_lock(&state.lock);
    state.to_journal = stderr_is_journal();
    int result = thread_start("log", write_lines, NULL);
    state.started = result == 0;
    pthread_mutex_unlock(&state.lock);
    return result;
}

void log_set_format(enum log_format format)
{
    state.format = format;
}

static void submit(const struct log_entry *entry, const char *flood_format)
{
    pthread_mutex_lock(&state.lock);
    if (!state.finished && !(flood_format && hold_back(entry->level, flood_format, entry->text)))
        enqueue(entry);
    pthread_mutex_unlock(&state.lock);
}

__attribute__((format(printf, 2, 0))) static void fill(struct log_entry *entry, const char *format,
                                                       va_list arguments)
{
    va_list copy;
    va_copy(copy, arguments);
    vsnprintf(entry->text, sizeof entry->text, format, copy);
    va_end(copy);
    if (state.format == LOG_FORMAT_JSON)
        log_entry_find_fields(entry, format, arguments);
}

static void fill_with_own_event(struct log_entry *entry, const char *line)
{
    *entry = (struct log_entry){.level = LOG_LEVEL_INFO};
    snprintf(entry->text, sizeof entry->text, "%s", line);
    log_entry_split_fields(entry);
}

void log_print(enum log_level level, const char *format, ...)
{
    struct log_entry entry = {.level = level};
    va_list arguments;
    va_start(arguments, format);
    fill(&entry, format, arguments);
    va_end(arguments);
    submit(&entry, format);
}

void log_vprint(enum log_level level, const char *service, const char *format, va_list arguments)
{
    struct log_entry entry = {.level = level};
    int start = service ? snprintf(entry.text, sizeof entry.text, "%.200s: ", service) : 0;
    vsnprintf(entry.text + start, sizeof entry.text - (size_t)start, format, arguments);
    if (service)
        log_entry_add_field(&entry, "service", service, strlen(service), false);
    submit(&entry, format);
}

void log_event(enum log_level level, const char *format, ...)
{
    struct log_entry entry = {.level = level};
    va_list arguments;
    va_start(arguments, format);
    fill(&entry, format, arguments);
    va_end(arguments);
    submit(&entry, NULL);
}

void log_own_event(const char *line)
{
    struct log_entry entry;
    fill_with_own_event(&entry, line);
    submit(&entry, NULL);
}

static void submit_lines(const struct buffer *problems, bool labelled)
{
    const char *line = buffer_data(problems), *end = line + buffer_size(problems), *newline;
    for (; (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1) {
        struct log_entry entry = {.level = LOG_LEVEL_ERROR, .unlabelled = !labelled};
        snprintf(entry.text, sizeof entry.text, "%.*s", (int)(newline - line), line);
        submit(&entry, NULL);
    }
    if (problems->failed)
        log_error("out of memory");
}

void log_config_errors(const struct buffer *problems)
{
    submit_lines(problems, false);
}

void log_errors(const struct buffer *problems)
{
    submit_lines(problems, true);
}

void log_finish(const char *last_line)
{
    pthread_mutex_lock(&state.lock);
    if (!state.finished) {
        state.finished = true;
        sum_up_floods(CLOCK_NEVER);
        report_lost_lines();
        if (last_line) {
            struct log_entry entry;
            fill_with_own_event(&entry, last_line);
            enqueue(&entry);
        }
        pthread_cond_broadcast(&state.changed);
    }
    pthread_mutex_unlock(&state.lock);
}

bool log_flush(uint64_t deadline_ms)
{
    pthread_mutex_lock(&state.lock);
    while (state.size > 0 && thread_wait(&state.changed, &state.lock, deadline_ms))
        continue;
    bool flushed = state.size == 0;
    pthread_mutex_unlock(&state.lock);
    return flushed;
}

uint64_t log_count_unwritten_lines(void)
{
    pthread_mutex_lock(&state.lock);
    uint64_t count = state.lost_lines + state.noted_lines;
    for (size_t i = 0; i < state.size; i++)
        count += queue[(state.head + i) % QUEUE_BYTES] == '\n' && i + 1 != state.note_end;
    pthread_mutex_unlock(&state.lock);
    return count;
}

void log_add_lost_lines(uint64_t count)
{
    pthread_mutex_lock(&state.lock);
    state.lost_lines += count;
    if (state.size == 0 && !state.finished)
        report_lost_lines();
    pthread_mutex_unlock(&state.lock);
}
