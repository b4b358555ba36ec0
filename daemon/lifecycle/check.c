#include "lifecycle/check.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>

#include "boss/plan.h"
#include "builtin/handlers.h"
#include "config/load.h"
#include "config/tls.h"
#include "lifecycle/admin_op.h"
#include "process/process.h"
#include "proxy/settings.h"

int check_load_config(const struct config *running, struct buffer *problems, struct config **config)
{
    admin_op_note_step("reading", process.config_path ? process.config_path : "the defaults");
    int result = config_load(process.config_path, running, &all_handlers, problems, config);
    if (result < 0 && result != -EINVAL)
        buffer_printf(problems, "cannot read the config: %s\n", strerror(-result));
    log_config_errors(problems);
    for (size_t i = 0; result == 0 && i < (*config)->service_count; i++) {
        proxy_warn_if_exposed((*config)->services[i]);
        config_warn_of_certificates((*config)->services[i]);
    }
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
        result = plan_listeners(config, config->services[i], LISTEN_WITHOUT_BINDING, inherited,
                                &listeners, problems);
        list_move_all(&kept, &listeners);
    }
    if (result == 0)
        result = receiver_offer(receiver, &kept, config);
    listeners_free(&kept);
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void print_result(const struct config *config)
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
        print_result(config);
    if (status != EXIT_SUCCESS && asked)
        receiver_refuse(receiver, status, &problems);

    listeners_free(&inherited);
    buffer_free(&problems);
    buffer_free(&receiver->saved_services);
    config_free(config);
    return status;
}
