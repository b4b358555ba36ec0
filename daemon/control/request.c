#include "control/request.h"

#include <string.h>

#include "base/list.h"
#include "base/quantity.h"

static const char *const command_names[] = {
    [COMMAND_STATUS] = "status",   [COMMAND_CHANNELS] = "channels", [COMMAND_RELOAD] = "reload",
    [COMMAND_UPGRADE] = "upgrade", [COMMAND_DRAIN] = "drain",       [COMMAND_RESUME] = "resume",
    [COMMAND_STOP] = "stop",       [COMMAND_KILL] = "kill",
};

static const int64_t duration_max_ms = 24 * 3600 * 1000;

static char *next_word(char **rest)
{
    return strtok_r(NULL, " ", rest);
}

/* `value` is what followed an equals sign; or NULL, and then it is the next word. */
static const char *parse_duration(const char *value, char **rest, int64_t *duration_ms)
{
    if (!value)
        value = next_word(rest);
    if (!value || quantity_parse_duration(value, duration_ms) < 0 || *duration_ms > duration_max_ms)
        return "expected a duration of at most 24h, such as 500ms or 2s";
    return NULL;
}

static const char *parse_stop_options(char **rest, struct request *request)
{
    for (char *value; (value = next_word(rest));) {
        const char *option = strsep(&value, "=");
        int64_t *duration_ms = strcmp(option, "--quiet-period") == 0 ? &request->quiet_period_ms
                               : strcmp(option, "--timeout") == 0    ? &request->timeout_ms
                                                                     : NULL;
        if (!duration_ms)
            return "stop takes only --quiet-period and --timeout";
        const char *problem = parse_duration(value, rest, duration_ms);
        if (problem)
            return problem;
    }
    if (request->timeout_ms >= 0 && request->timeout_ms < request->quiet_period_ms)
        return "the timeout must be at least the quiet period";
    return NULL;
}

static const char *parse_target(char **rest, struct request *request)
{
    bool drains = request->command == COMMAND_DRAIN;
    const char *problem = NULL;
    for (const char *word; !problem && (word = next_word(rest));) {
        if (strcmp(word, "--wait") == 0)
            request->wait = true;
        else if (strcmp(word, "--timeout") == 0)
            problem = parse_duration(NULL, rest, &request->timeout_ms);
        else if (strncmp(word, "--timeout=", strlen("--timeout=")) == 0)
            problem = parse_duration(strchr(word, '=') + 1, rest, &request->timeout_ms);
        else if (request->upstream)
            problem = "too many arguments";
        else
            *(request->service ? &request->upstream : &request->service) = word;
    }
    if (problem || !request->service)
        return problem ? problem : "the name of a service must follow";
    if (!drains && request->wait && !request->upstream)
        return "resume --wait needs the address of an upstream";
    return !drains && !request->wait && request->timeout_ms >= 0 ? "resume --timeout needs --wait"
                                                                 : NULL;
}

static bool parse_id(const char *word, int64_t *id)
{
    return word && quantity_parse_number(word, id) == 0 && *id > 0;
}

const char *request_parse(char *line, struct request *request)
{
    for (const char *at = line; *at; at++)
        if (*at < ' ' || *at > '~')
            return "a command is printable ASCII";

    *request = (struct request){.quiet_period_ms = -1, .timeout_ms = -1};
    char *rest, *word = strtok_r(line, " ", &rest);
    if ((request->json = word && strcmp(word, "json") == 0))
        word = next_word(&rest);
    if (!word)
        return "no command was given";
    while (strcmp(word, command_names[request->command]) != 0)
        if (++request->command == COUNT_OF(command_names))
            return "there is no such command";

    if (request->command == COMMAND_STOP)
        return parse_stop_options(&rest, request);
    if (request->command == COMMAND_DRAIN || request->command == COMMAND_RESUME)
        return parse_target(&rest, request);
    if (request->command == COMMAND_CHANNELS)
        request->service = next_word(&rest);
    if (request->command == COMMAND_KILL && !parse_id(next_word(&rest), &request->channel_id))
        return "the id of a channel must follow, as `channels` shows it";
    return next_word(&rest) ? "too many arguments" : NULL;
}
