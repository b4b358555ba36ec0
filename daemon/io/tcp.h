/* The plain transport: a TCP socket, or a unix stream socket to an upstream. */
#pragma once

#include "io/transport.h"

extern const struct transport_ops tcp_transport;
