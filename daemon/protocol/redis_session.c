#include "protocol/redis_session.h"

static size_t offset_of(const struct redis_session *session, size_t index)
{
    size_t offset = 0;
    for (size_t i = 0; i < index; i++)
        offset += session->sizes[i];
    return offset;
}

void session_give_up(struct redis_session *session)
{
    explicit_bzero(session, sizeof *session);
    session->incomplete = true;
}

/* Returns where the draft begins. A restored state may have sizes that add up to too much. */
static size_t checked_end(struct redis_session *session)
{
    if (offset_of(session, session->count) + session->draft_size > SESSION_BYTES_MAX ||
        session->confirmed > session->count)
        session_give_up(session);
    return offset_of(session, session->count);
}

static void drop_draft(struct redis_session *session)
{
    size_t end = checked_end(session);
    explicit_bzero(session->bytes + end, session->draft_size);
    session->draft_size = 0;
    session->draft_is_cut = false;
}

void session_add_bytes(struct redis_session *session, struct bytes bytes)
{
    size_t end = checked_end(session) + session->draft_size;
    if (session->incomplete || session->draft_is_cut)
        return;
    if (!bytes.data || bytes.size > SESSION_BYTES_MAX - end) {
        drop_draft(session);
        session->draft_is_cut = true;
        return;
    }
    memcpy(session->bytes + end, bytes.data, bytes.size);
    session->draft_size += (uint16_t)bytes.size;
}

bool session_end_command(struct redis_session *session, enum session_kind kind)
{
    if (kind != SESSION_NONE && (session->draft_is_cut || session->count == SESSION_COMMANDS_MAX))
        session_give_up(session);
    if (kind == SESSION_NONE || session->incomplete) {
        drop_draft(session);
        return false;
    }
    session->kinds[session->count] = (uint8_t)kind;
    session->sizes[session->count++] = session->draft_size;
    session->draft_size = 0;
    return true;
}

static void remove_command(struct redis_session *session, size_t index)
{
    size_t start = offset_of(session, index), size = session->sizes[index];
    size_t end = offset_of(session, session->count) + session->draft_size;
    memmove(session->bytes + start, session->bytes + start + size, end - start - size);
    explicit_bzero(session->bytes + end - size, size);
    session->confirmed = (uint8_t)(session->confirmed - (index < session->confirmed));
    for (session->count--; index < session->count; index++) {
        session->kinds[index] = session->kinds[index + 1];
        session->sizes[index] = session->sizes[index + 1];
    }
    session->kinds[index] = SESSION_NONE;
    session->sizes[index] = 0;
}

static bool are_equal(const struct redis_session *session, size_t a, size_t b)
{
    return session->sizes[a] == session->sizes[b] &&
           memcmp(session->bytes + offset_of(session, a), session->bytes + offset_of(session, b),
                  session->sizes[a]) == 0;
}

/* A login stays in its place, since the commands after it needed it. */
static void confirm(struct redis_session *session, size_t index)
{
    session->confirmed++;
    for (size_t earlier = index; earlier-- > 0;) {
        if (session->kinds[earlier] != session->kinds[index])
            continue;
        if (session->kinds[index] != SESSION_LOGIN)
            remove_command(session, earlier);
        else if (are_equal(session, earlier, index))
            remove_command(session, index);
        return;
    }
}

void session_on_reply(struct redis_session *session, bool succeeded)
{
    checked_end(session);
    if (session->confirmed < session->count)
        (succeeded ? confirm : remove_command)(session, session->confirmed);
}

void session_reset(struct redis_session *session)
{
    checked_end(session);
    while (session->confirmed > 0)
        remove_command(session, 0);
}

struct bytes session_replay(struct redis_session *session)
{
    size_t end = checked_end(session), ping_size = sizeof SESSION_PING - 1;
    memcpy(session->bytes + end, SESSION_PING, ping_size);
    return (struct bytes){session->bytes, end + ping_size};
}
