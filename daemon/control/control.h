/*
 * The control socket's server. The boss accepts, and each connection gets a thread, so that a
 * command may block and a slow lullctl delays nobody.
 */
#pragma once

#include "base/buffer.h"
#include "control/request.h"

struct reply {
    int fd;
    struct buffer out, err; /* Lines for lullctl's two streams, sent when the command returns. */
    bool until_exit;        /* Keeps lullctl waiting until this process is gone. */
};

/* Returns lullctl's exit status. */
typedef int control_command(const struct request *request, struct reply *reply);

/* Starts to accept on a listening unix socket. Once, from any thread but the boss. */
void control_start(int fd, control_command *run);

/* Sends one line at once. Returns false if lullctl has gone. */
bool control_send_progress(struct reply *reply, const char *text);
/* Sends the lines of `err` at once, ahead of a long wait. */
void control_send_warnings(struct reply *reply);

/* For a command that a hand-over has overtaken. Replaces any message, and returns its status. */
int control_refer_to_successor(struct reply *reply);
