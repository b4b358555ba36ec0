#include "lifecycle/check.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>

#include "lifecycle/admin_op.h"
#include "module/modules.h"
#include "process/process.h"

/* Redis and PostgreSQL trust local clients, and every client of the proxy looks like one. */
static void warn_if_exposed(const struct service_config *service)
{
    if (target_is_local(&service->listen) || service->allow.count > 0)
        return;
    for (size_t i = 0; i < service->upstreams.count; i++) {
        if (target_is_local(&service->upstreams.items[i])) {
            log_event(LOG_LEVEL_WARNING,
                      "%s: anyone who can reach %s will look like a local client to %s; "
                      "set allow to say who may",
                      service->name, service->listen.text, service->upstreams.items[i].text);
            return;
        }
    }
}

int check_load_config(const struct config *running, struct buffer *problems, struct config **config)
{
    admin_op_note_step("reading", process.config_path ? process.config_path : "the defaults");
    int result = config_load(process.config_path, running, modules_find, problems, config);
    if (result < 0 && result != -EINVAL)
        buffer_printf(problems, "cannot read the config: %s\n", strerror(-result));
    log_config_errors(problems);
    for (size_t i = 0; result == 0 && i < (*config)->service_count; i++)
        warn_if_exposed((*config)->services[i]);
    return result;
}

static bool listens_only_by_default(struct list *inherited)
{
    char address[ENDPOINT_TEXT_SIZE];
    LIST_EACH (at, inherited)
        if (strcmp(endpoint_format(&listener_of(at)->address, address), CONFIG_DEFAULT_ADDRESS) !=
            0)
            return false;
    return true;
}

int check_load_first_config(const struct receiver *receiver, struct list *inherited,
                            struct buffer *problems, struct config **config)
{
    int result = check_load_config(NULL, problems, config);
    if (result < 0 || !receiver_has_predecessor(receiver) || !(*config)->path ||
        (*config)->lists_services || listens_only_by_default(inherited))
        return result;
    buffer_printf(
        problems,
        "%s:1: services: missing: a hand-over does not fall back to the default service\n",
        (*config)->path);
    log_config_errors(problems);
    config_free(*config);
    *config = NULL;
    return -EINVAL;
}

int check_exit_status(int result)
{
    return result == 0 ? EXIT_SUCCESS : result == -EINVAL ? EX_CONFIG : EXIT_FAILURE;
}

static int make_offer(struct receiver *receiver, const struct config *config,
                      struct list *inherited, struct buffer *problems)
{
    struct list kept = LIST_INIT(kept);
    int result = 0;
    for (size_t i = 0; i < config->service_count && result == 0; i++) {
        struct list listeners = LIST_INIT(listeners);
        result = listeners_plan(config, config->services[i], LISTEN_WITHOUT_BINDING, inherited,
                                &listeners, problems);
        list_move_all(&kept, &listeners);
    }
    if (result == 0)
        result = receiver_offer(receiver, &kept, config);
    listeners_free(&kept);
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void print_verdict(const struct config *config)
{
    if (!config->path)
        printf(
            "no file was read: name one, as in `lulld --check --config /etc/lulld/lulld.conf`\n");
    else if (!config->lists_services)
        printf("%s: it lists no services, so lulld would serve only echo on %s\n", config->path,
               CONFIG_DEFAULT_ADDRESS);
    else
        printf("%s: ok\n", config->path);
}

int check_run(struct receiver *receiver)
{
    struct list inherited = LIST_INIT(inherited);
    struct buffer problems = {0};
    struct config *config = NULL;
    bool asked = receiver_has_predecessor(receiver);

    int status = EXIT_FAILURE, result = asked ? receiver_greet(receiver, &inherited) : 0;
    if (result < 0)
        buffer_printf(&problems, "%s\n", wire_explain(result));
    else
        status =
            check_exit_status(check_load_first_config(receiver, &inherited, &problems, &config));
    if (config && asked)
        status = make_offer(receiver, config, &inherited, &problems);
    else if (config)
        print_verdict(config);
    if (status != EXIT_SUCCESS && asked)
        receiver_refuse(receiver, status, &problems);

    listeners_free(&inherited);
    buffer_free(&problems);
    buffer_free(&receiver->drained.records);
    config_free(config);
    return status;
}
