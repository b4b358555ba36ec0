/* A control command is taken if and only if it fits the grammar, and then means what it says. */
#include "control/request.h"

#include <inttypes.h>
#include <regex.h>

#include "base/quantity.h"
#include "fuzz.h"

#define WORD " +[!-~]+"
#define DURATION "(=| +)[0-9.][0-9.A-Za-z]*"
#define OPTION " +--(quiet-period|timeout)" DURATION
#define FLAGS "( +--wait| +--timeout" DURATION ")*"
#define GRAMMAR                                                                                    \
    "^ *(json +)?(status|channels(" WORD                                                           \
    ")?|kill +[0-9]+|reload|upgrade|(drain|resume)" FLAGS WORD FLAGS "(" WORD ")?" FLAGS           \
    "|stop(" OPTION ")*) *$"

enum { DAY_MS = 24 * 3600 * 1000 };

static const char *const names[] = {"status", "channels", "reload", "upgrade",
                                    "drain",  "resume",   "stop",   "kill"};

static bool fits_grammar(const char *line)
{
    static regex_t grammar;
    static bool compiled;
    compiled = compiled || regcomp(&grammar, GRAMMAR, REG_EXTENDED | REG_NOSUB) == 0;
    assert(compiled);
    return regexec(&grammar, line, 0, NULL, 0) == 0;
}

static void put_option(struct buffer *line, const char *name, int64_t duration_ms)
{
    char text[QUANTITY_TEXT_SIZE];
    assert(duration_ms >= -1 && duration_ms <= DAY_MS);
    if (duration_ms >= 0)
        buffer_printf(line, " --%s=%s", name, quantity_format_duration(duration_ms, text));
}

/* The plainest way to ask for the same. The caller frees it. */
static char *spell(const struct request *request)
{
    struct buffer line = {0};
    buffer_printf(&line, "%s%s", request->json ? "json " : "", names[request->command]);
    if (request->wait)
        buffer_printf(&line, " --wait");
    if (request->service)
        buffer_printf(&line, " %s", request->service);
    if (request->upstream)
        buffer_printf(&line, " %s", request->upstream);
    if (request->channel_id)
        buffer_printf(&line, " %" PRId64, request->channel_id);
    put_option(&line, "quiet-period", request->quiet_period_ms);
    put_option(&line, "timeout", request->timeout_ms);
    char *text = text_of(bytes_of(&line));
    buffer_free(&line);
    return text;
}

static void check_spelling(const struct request *request)
{
    struct request again;
    char *first = spell(request), *line = spell(request);
    const char *problem = request_parse(line, &again);
    assert(!problem);
    char *second = spell(&again);
    assert(strcmp(first, second) == 0);
    free(first);
    free(line);
    free(second);
}

static void check(struct bytes input)
{
    char *text = text_of(input), *line = text_of(input);
    struct request request;
    const char *problem = request_parse(line, &request);
    if (problem) { /* The grammar says nothing of a duration's value, and lets a flag be a name. */
        assert(!fits_grammar(text) ||
               (strstr(text, " --") &&
                (strstr(problem, "must follow") || strstr(problem, " needs "))) ||
               strstr(problem, "duration") || strstr(problem, "the id") ||
               strstr(problem, "at least"));
    } else {
        assert(fits_grammar(text) && strstr(text, names[request.command]));
        assert(request.json == (text[strspn(text, " ")] == 'j'));
        assert(request.timeout_ms < 0 || request.timeout_ms >= request.quiet_period_ms);
        check_spelling(&request);
    }
    free(text);
    free(line);
}
