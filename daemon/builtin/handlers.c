#include "builtin/handlers.h"

#include "builtin/status.h"
#include "module/modules.h"
#include "proxy/cycle.h"
#include "proxy/proxy.h"

/* These two use only lull.h, so they have no header of their own. */
extern const struct lull_module echo_module, spool_module;

/* In the order of `handler_names` in config/settings.c. */
enum { HANDLER_ECHO, HANDLER_PROXY, HANDLER_SPOOL, HANDLER_STATUS };

static const struct handler *find(const struct service_config *service, char *cause,
                                  size_t cause_size)
{
    switch (service->handler_index) {
    case HANDLER_ECHO:
        return modules_add(&echo_module, NULL, cause, cause_size);
    case HANDLER_PROXY:
        return &proxy_handler;
    case HANDLER_SPOOL:
        return modules_add(&spool_module, NULL, cause, cause_size);
    case HANDLER_STATUS:
        return modules_add(&status_module, status_handler(), cause, cause_size);
    default:
        return modules_load(service->module_path, cause, cause_size);
    }
}

const struct handlers all_handlers = {.find = find, .check = cycle_complain};
