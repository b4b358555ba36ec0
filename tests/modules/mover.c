/*
 * Tries the edges of the hand-over. Line framed, and saves its debts.
 *
 *   owe      owes a reply, and answers "owed"
 *   repay    answers with the outcome of lull_repay()
 *   hoard    makes on_save ask for more room than there is, and ignore the refusal
 *   exit     makes on_restore call exit(3)
 *
 * Each on_save also logs what the calls that change a channel return for the one saved before it.
 */
#include "common.h"

enum { SAVED_BYTES_MAX = 16 * 1024 * 1024 };

struct channel {
    bool hoards, exits;
};

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    struct command command = command_of(data, size);
    struct channel *own = lull_channel_state(channel);
    own->hoards |= command_is(&command, "hoard");
    own->exits |= command_is(&command, "exit");
    if (command_is(&command, "owe") && lull_owe(channel) == 0)
        reply(channel, "owed");
    else if (command_is(&command, "repay"))
        reply(channel, "%s", outcome(lull_repay(channel)));
    else
        lull_send(channel, data, size);
}

static void try_changes(lull_ref *ref)
{
    lull_channel *channel = ref ? lull_ref_channel(ref) : NULL;
    if (channel)
        SAY(channel, "frozen %s %s %s %s %s %s", outcome(lull_write(channel, "x", 1)),
            outcome(lull_close(channel)), outcome(lull_abort(channel)), outcome(lull_owe(channel)),
            outcome(lull_repay(channel)),
            outcome(lull_offload_for(channel, do_nothing, NULL, NULL)));
    lull_ref_free(ref);
}

static int on_save(lull_channel *channel)
{
    static char hoard[SAVED_BYTES_MAX];
    const struct channel *own = lull_channel_state(channel);
    int result = lull_save(channel, own, sizeof *own);
    if (own->hoards) {
        SAY(channel, "hoard: %s", outcome(lull_save(channel, hoard, sizeof hoard)));
        return result;
    }
    lull_ref **last_saved = lull_loop_state(lull_channel_loop(channel));
    try_changes(*last_saved);
    *last_saved = lull_ref_new(channel);
    return result;
}

static int on_restore(UNUSED lull_channel *channel, const void *data, size_t size)
{
    struct channel saved;
    if (size != sizeof saved)
        return -EBADMSG;
    memcpy(&saved, data, size);
    if (saved.exits)
        exit(3);
    return 0;
}

static void on_close(lull_channel *channel, enum lull_reason reason)
{
    SAY(channel, "on_close moved=%d", reason == LULL_CLOSED_MOVED);
}

const struct lull_module lull_module = {
    .version = LULL_VERSION,
    .name = "mover",
    .flags = LULL_FRAMED | LULL_SAVES_OWED,
    .loop_size = sizeof(lull_ref *),
    .channel_size = sizeof(struct channel),
    .on_message = on_message,
    .on_close = on_close,
    .on_save = on_save,
    .on_restore = on_restore,
};
