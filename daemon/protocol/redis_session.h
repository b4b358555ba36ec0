/*
 * The commands that have set up a Redis connection, such as AUTH and SELECT, kept as the client
 * sent them so that they can be sent again to a restarted server. They may hold a password, so
 * whatever is dropped is wiped. Pure functions.
 */
#pragma once

#include "protocol/tracker.h"

enum { SESSION_BYTES_MAX = 512, SESSION_COMMANDS_MAX = 8 };

#define SESSION_PING "*1\r\n$4\r\nPING\r\n"

/* The numbers are part of the hand-over format. But for a login, only the last of a kind counts. */
enum session_kind {
    SESSION_NONE,
    SESSION_LOGIN,
    SESSION_DATABASE,
    SESSION_NAME,
    SESSION_READ_MODE
};

/* All zeroes at first. */
struct redis_session {
    bool incomplete;   /* The connection has state that these commands would not bring back. */
    uint8_t count;     /* Of the commands, oldest first. */
    uint8_t confirmed; /* So many have succeeded; the rest wait for their replies. */
    uint8_t kinds[SESSION_COMMANDS_MAX];
    uint16_t sizes[SESSION_COMMANDS_MAX];
    uint16_t draft_size; /* Of the command that is passing, which follows the others in `bytes`. */
    bool draft_is_cut;
    char bytes[SESSION_BYTES_MAX + sizeof SESSION_PING];
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `session` is part of a designator. */
#define REDIS_SESSION_FIELDS(type, session)                                                        \
    STATE_FIELD(type, session.incomplete, 1),                                                      \
        STATE_FIELD(type, session.count, SESSION_COMMANDS_MAX),                                    \
        STATE_FIELD(type, session.confirmed, SESSION_COMMANDS_MAX),                                \
        STATE_EACH(type, session.kinds, , SESSION_READ_MODE),                                      \
        STATE_EACH(type, session.sizes, , SESSION_BYTES_MAX),                                      \
        STATE_FIELD(type, session.draft_size, SESSION_BYTES_MAX),                                  \
        STATE_FIELD(type, session.draft_is_cut, 1), STATE_EACH(type, session.bytes, , UINT8_MAX)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Takes the next bytes of a command. With NULL data, they have passed unseen. */
void session_add_bytes(struct redis_session *session, struct bytes bytes);
/* The command is whole. Returns whether it is kept; if so, session_on_reply() must follow. */
bool session_end_command(struct redis_session *session, enum session_kind kind);
void session_on_reply(struct redis_session *session, bool succeeded);
/* RESET has succeeded. */
void session_reset(struct redis_session *session);
/* The connection has gained state that cannot be sent again. Forgets all. */
void session_give_up(struct redis_session *session);

/* Between commands: all that are kept, and then a PING. */
struct bytes session_replay(struct redis_session *session);
