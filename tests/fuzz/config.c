/*
 * A config is either refused with lines that point into it, or taken whole and within its ranges.
 */
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "builtin/handlers.h"
#include "config/include.h"
#include "fuzz.h"
#include "module/modules.h"
#include "module/settings.h"
#include "proxy/proxy.h"
#include "proxy/settings.h"
#include "tls/certificate.h"

static char config_path[32];

/* libconfig leaks a string that is itself the syntax error. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:strbuf_append\nleak:libconfig_yylex\n";
}

const char *__lsan_default_options(void);
const char *__lsan_default_options(void)
{
    return "print_suppressions=0";
}

/* No file is ever loaded. One path stands for a module with settings of its own. */
static const struct handler *find(const struct service_config *service, char *cause,
                                  size_t cause_size)
{
    static const struct lull_setting settings[] = {{"path", LULL_TEXT, NULL, 0, 0},
                                                   {"offset", LULL_INTEGER, "0", -5, 5},
                                                   {"every", LULL_DURATION, "1s", 0, 0},
                                                   {0}};
    static const struct lull_module framed = {
        .version = LULL_VERSION, .name = "framed", .flags = LULL_FRAMED, .settings = settings};
    if (service->handler_index != CONFIG_UNSET && !service->module_path)
        return all_handlers.find(service, cause, cause_size);
    if (service->module_path && strcmp(service->module_path, "framed.so") == 0)
        return modules_add(&framed, NULL, cause, cause_size);
    snprintf(cause, cause_size, "cannot be loaded");
    return NULL;
}

/* These four stand in for tls/certificate.c, so that no file that an input names is opened. */
int tls_read_certificates(const char *path, STACK_OF(X509) * *all, char cause[TLS_CAUSE_SIZE])
{
    (void)path, (void)all;
    snprintf(cause, TLS_CAUSE_SIZE, "cannot read it");
    return -EINVAL;
}

int tls_certificate_read_chain(struct tls_certificate *certificate, const char *path,
                               char cause[TLS_CAUSE_SIZE])
{
    return tls_read_certificates(path, &certificate->chain, cause);
}

int tls_certificate_read_key(struct tls_certificate *certificate, const char *path,
                             char cause[TLS_CAUSE_SIZE])
{
    return tls_read_certificates(path, &certificate->chain, cause);
}

void tls_certificate_free(struct tls_certificate *certificate)
{
    (void)certificate;
}

/* This stands in for config/include.c, for the same reason. */
void include_find_files(struct reader *reader, unsigned line, const struct texts *include,
                        struct texts *files)
{
    (void)reader, (void)line, (void)include, (void)files;
}

static void check_problems(const struct buffer *problems, struct bytes input)
{
    unsigned long lines = 1;
    for (size_t i = 0; i < input.size; i++)
        lines += input.data[i] == '\n';

    char *text = text_of(bytes_of(problems));
    assert(text[0] && text[buffer_size(problems) - 1] == '\n');
    for (const char *line = text; *line; line = strchr(line, '\n') + 1) {
        assert(strncmp(line, config_path, strlen(config_path)) == 0);
        unsigned long number = strtoul(line + strlen(config_path) + 1, NULL, 10);
        assert(number >= 1 && number <= lines + 1);
    }
    free(text);
}

/* Returns NULL if the input, followed by `more`, is refused. */
static struct config *load(struct bytes input, const char *more, const struct config *running)
{
    int fd = memfd_create("config", MFD_CLOEXEC);
    snprintf(config_path, sizeof config_path, "/proc/self/fd/%d", fd);
    ssize_t written = write(fd, input.data, input.size) + write(fd, more, strlen(more));
    assert(written == (ssize_t)(input.size + strlen(more)));

    struct buffer problems = {0};
    struct config *config = NULL;
    struct handlers handlers = {.find = find, .check = all_handlers.check};
    int result = config_load(config_path, running, &handlers, &problems, &config);
    assert(config ? result == 0 && buffer_size(&problems) == 0 : result == -EINVAL);
    if (!config && !*more)
        check_problems(&problems, input);
    buffer_free(&problems);
    if (config && config_peek_log_format(config_path) == LOG_FORMAT_JSON)
        assert(config->log_format == LOG_FORMAT_JSON);
    close(fd);
    return config;
}

static void check_ranges(const struct setting *setting, const void *base)
{
    for (; setting->key; setting++) {
        if (setting->type < SETTING_INTEGER || setting->type > SETTING_SIZE)
            continue;
        int64_t value = *(const int64_t *)(const void *)((const char *)base + setting->offset);
        assert((value >= setting->min && value <= setting->max) ||
               (value == CONFIG_UNSET && !setting->fallback));
    }
}

static void check_service(const struct config *config, const struct service_config *service)
{
    assert(service->name && service->listen.text[0] && service->listen.kind != TARGET_UNIX);
    assert(service->silence_ms <= config->shutdown.timeout_ms);
    check_ranges(service_settings, service);
    check_ranges(service->handler->settings, service->settings);
    if (service->handler == &proxy_handler) {
        size_t upstreams = proxy_upstreams(service).count;
        assert(upstreams >= 1 && upstreams <= UPSTREAMS_MAX);
    } else {
        const struct framing *framing = &module_settings_of(service)->framing;
        assert(framing->type >= FRAMING_NONE && framing->length_bytes != 3);
        assert(framing->max_message_bytes > 0);
    }
}

static void check(struct bytes input)
{
    struct config *config = load(input, "", NULL);
    if (!config)
        return;
    check_ranges(process_settings, config);
    check_ranges(shutdown_settings, config);
    assert(config->shutdown.quiet_period_ms <= config->shutdown.timeout_ms);

    /* Nothing in the file hides what follows it. */
    struct config *longer = load(input, "\nno_such_key = 1;\n", NULL);
    assert(!longer);

    /* Reloading the same file replaces nothing. One with no setting at all needs one for that. */
    struct config *reloaded = load(input, "", config);
    if (!reloaded && !config->lists_services)
        reloaded = load(input, "\nshutdown = {};\n", config);
    assert(reloaded && reloaded->service_count == config->service_count);
    for (size_t i = 0; i < config->service_count; i++) {
        check_service(config, config->services[i]);
        assert(!config_replacing_key(config->services[i], reloaded->services[i]));
    }
    config_free(reloaded);
    config_free(config);
}
