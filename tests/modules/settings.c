/* Declares a setting of each type, and logs them at its start. Any input floods the log. */
#include <inttypes.h>

#include "common.h"

static int on_start(lull_service *service)
{
    const char *undeclared = lull_setting_text(service, "listen");
    lull_log(service, LULL_INFO,
             "text=%s count=%" PRId64 " offset=%" PRId64 " flag=%" PRId64 " wait=%" PRId64
             " room=%" PRId64 " expects_reply=%d undeclared=%s,%" PRId64,
             lull_setting_text(service, "text"), lull_setting_number(service, "count"),
             lull_setting_number(service, "offset"), lull_setting_number(service, "flag"),
             lull_setting_number(service, "wait"), lull_setting_number(service, "room"),
             lull_expects_reply(service), undeclared ? undeclared : "null",
             lull_setting_number(service, "backlog"));
    return 0;
}

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    lull_log(service_of(channel), LULL_ERROR, "got %.*s", (int)size, (const char *)data);
    lull_log(NULL, LULL_WARNING, "no service");
    for (int i = 0; i < 100; i++)
        SAY(channel, "flood %d", i);
}

const struct lull_module lull_module = {
    .version = LULL_VERSION,
    .name = "settings",
    .settings = (const struct lull_setting[]){{"text", LULL_TEXT, NULL, 0, 0},
                                              {"count", LULL_INTEGER, "8", 1, 10},
                                              {"offset", LULL_INTEGER, "-1", -5, 5},
                                              {"flag", LULL_BOOLEAN, "true", 0, 0},
                                              {"wait", LULL_DURATION, "2s", 0, 60000},
                                              {"room", LULL_SIZE, "1KiB", 0, 0},
                                              {0}},
    .on_start = on_start,
    .on_message = on_message,
};
