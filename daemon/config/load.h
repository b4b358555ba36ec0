/* Loading a config's files: their shape, and the rules that span settings. One thread at a time. */
#pragma once

#include "base/log.h"
#include "config/config.h"

/* Of the echo that runs if no service is listed. */
#define CONFIG_DEFAULT_ADDRESS "127.0.0.1:7007"

/* The handlers that a config may name. */
struct handlers {
    /* By the service's `handler_index` or `module_path`; or returns NULL and says why. */
    const struct handler *(*find)(const struct service_config *service, char *cause,
                                  size_t cause_size);
    /* For rules that span services. Called only if nothing else is wrong. */
    void (*check)(struct reader *reader, const struct config *config);
};

/*
 * Loads the file, or with a NULL path the defaults. For a reload, `running` is the config in force,
 * and what cannot change without a new process is an error. Returns 0; -EINVAL after adding a
 * "FILE:LINE: cause" line to `problems` for every error; or -ENOMEM, -EMFILE or -ENFILE.
 */
int config_load(const char *path, const struct config *running, const struct handlers *handlers,
                struct buffer *problems, struct config **config);

/* The format that the file asks for, even if it has errors: for the lines before it applies. */
enum log_format config_peek_log_format(const char *path);
