/* A service's `tls`, `client_ca` and `alpn`, and the files that they name. For load.c. */
#pragma once

#include "config/reader.h"
#include "config/settings.h"

#define CONFIG_TLS_KEYS " tls client_ca alpn"

/* Sets `service->tls`, if the group has that key. The handler's keys must have been read. */
void config_read_tls(struct reader *reader, config_setting_t *group,
                     struct service_config *service);

/* Logs a warning for each certificate that is not valid now. */
void config_warn_of_certificates(const struct service_config *service);
