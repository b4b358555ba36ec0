/* What the test modules share: reading a command, answering it, and wasting time. */
#pragma once

#include <errno.h>
#include <lull.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define UNUSED __attribute__((unused))
#define SAY(channel, ...) lull_log(service_of(channel), LULL_INFO, __VA_ARGS__)

/* A message of the form "WORD" or "WORD NUMBER". */
struct command {
    char word[32];
    long number;
};

static inline struct command command_of(const void *data, size_t size)
{
    struct command command = {.number = 0};
    char line[128];
    snprintf(line, sizeof line, "%.*s", (int)(size < sizeof line ? size : sizeof line),
             (const char *)data);
    sscanf(line, "%31s %ld", command.word, &command.number);
    return command;
}

static inline bool command_is(const struct command *command, const char *word)
{
    return strcmp(command->word, word) == 0;
}

struct action {
    const char *word;
    void (*run)(lull_channel *channel, long number);
};

static inline void act_or_echo(const struct action *action, lull_channel *channel, const void *data,
                               size_t size)
{
    struct command command = command_of(data, size);
    while (action->word && !command_is(&command, action->word))
        action++;
    if (action->word)
        action->run(channel, command.number);
    else
        lull_send(channel, data, size);
}

static inline bool setting_is(lull_service *service, const char *key, const char *text)
{
    return strcmp(lull_setting_text(service, key), text) == 0;
}

static inline lull_service *service_of(lull_channel *channel)
{
    return lull_loop_service(lull_channel_loop(channel));
}

LULL_PRINTF(2) static inline int reply(lull_channel *channel, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return lull_send(channel, text, strlen(text));
}

/* A lull_* result as a word: "ok", or the name of the errno. */
static inline const char *outcome(int64_t result)
{
    return result >= 0 ? "ok" : strerrorname_np((int)-result);
}

static inline void *number_as_arg(long number)
{
    return (void *)number; /* NOLINT(performance-no-int-to-ptr) */
}

static inline void sleep_ms(long ms)
{
    struct timespec left = {.tv_sec = ms / 1000, .tv_nsec = ms % 1000 * 1000000};
    while (nanosleep(&left, &left) < 0)
        continue;
}

/* The rest fit lull_fn. */

static inline void sleep_for(void *ms)
{
    sleep_ms((long)ms);
}

static inline void hang(UNUSED void *arg)
{
    for (;;)
        pause();
}

static inline void do_nothing(UNUSED void *arg)
{
}

static inline void start_thread(void *(*run)(void *), void *arg)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, arg) != 0)
        abort();
    pthread_detach(thread);
}
