#include "handover/sender.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/socket.h"
#include "boss/boss.h"
#include "handover/export.h"
#include "handover/late_sender.h"
#include "handover/process_state.h"
#include "service/stats.h"

enum {
    SWEEP_MS = 250,     /* A worker that takes longer sends its channels late. */
    PATIENCE_MS = 3000, /* For each step while channels are frozen. */
    GRACE_MS = 1000,    /* For a successor that is exiting by itself. */
};

int giver_fail(struct giver *giver, int result, const char *format, ...)
{
    if (giver->result == 0) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(giver->cause, sizeof giver->cause, format, arguments);
        va_end(arguments);
        giver->result = result;
    }
    return result;
}

static int fail_as_refused(struct giver *giver, const struct buffer *records)
{
    struct record record = record_of(records);
    int status = (int)record_get_number(&record, UINT8_MAX);
    struct bytes why = record_get_bytes(&record);
    const char *newline = why.size > 0 ? memchr(why.data, '\n', why.size) : NULL;
    return giver_fail(giver, -ECONNREFUSED, "the new process exited with status %d: %.*s", status,
                      newline ? (int)(newline - why.data) : 0, newline ? why.data : "");
}

/* Receives one message, which must be that one. `parcel` may be NULL. */
static int expect(struct giver *giver, enum message message, struct parcel *parcel)
{
    struct parcel received = {0};
    int result = wire_receive(&giver->wire, 0, &received);
    if (result == MESSAGE_ASK_STATE && message == MESSAGE_OFFER) {
        giver->successor_follows = true;
        parcel_discard(&received);
        result = wire_receive(&giver->wire, 0, &received);
    }
    if (result == MESSAGE_REFUSED)
        result = fail_as_refused(giver, &received.records);
    else if (result >= 0)
        result = result == (int)message ? 0 : -EBADMSG;
    if (result == 0 && parcel)
        *parcel = received;
    else
        parcel_discard(&received);
    return result;
}

static int send_estate(struct giver *giver)
{
    struct parcel parcel = {0};
    estate_put(&parcel.records);
    return wire_send_once(&giver->wire, MESSAGE_ESTATE, &parcel);
}

static void be_patient(struct giver *giver)
{
    giver->wire.deadline_ms = clock_now_ms() + PATIENCE_MS;
}

/* ---- Until the offer ---- */

static int hear_hello(struct giver *giver)
{
    struct parcel hello = {0};
    int result = expect(giver, MESSAGE_HELLO, &hello);
    struct record record = record_of(&hello.records);
    giver->successor.pid = (pid_t)record_get_number(&record, INT32_MAX);
    parcel_discard(&hello);
    return result == 0 && giver->successor.pid == 0 ? -EBADMSG : result;
}

static int send_listeners(struct giver *giver)
{
    int result = boss_copy(NULL, &giver->listeners);
    struct parcel parcel = {0};
    LIST_EACH (at, &giver->listeners) {
        if (result < 0)
            break;
        estate_put_listener(&parcel, listener_of(at));
        if (parcel.fd_count == PARCEL_FDS_MAX || at->next == &giver->listeners)
            result = wire_send_once(&giver->wire, MESSAGE_LISTENERS, &parcel);
    }
    return result;
}

static int hear_offer(struct giver *giver)
{
    struct parcel offer = {0};
    int result = expect(giver, MESSAGE_OFFER, &offer);
    if (result == 0)
        result = estate_get_offer(&offer.records, &giver->listeners);
    parcel_discard(&offer);
    return result;
}

int giver_begin(struct giver *giver, const char *binary, char *const argv[], int cancel_fd,
                uint64_t deadline_ms)
{
    *giver = (struct giver){.listeners = LIST_INIT(giver->listeners)};
    int result = successor_start(&giver->successor, binary, argv);
    giver->wire = (struct wire){result, cancel_fd, deadline_ms};
    if (result < 0)
        return giver_fail(giver, result, "cannot start %s: %s", binary, strerror(-result));

    if ((result = hear_hello(giver)) == 0 && (result = send_listeners(giver)) == 0)
        result = send_estate(giver);
    if (result == 0 || result == -EPIPE) /* A refusal may be waiting to be read. */
        result = hear_offer(giver);
    if (result == -ETIMEDOUT)
        return giver_fail(giver, result, "the new process was not ready within upgrade_timeout");
    if (result < 0)
        return giver_fail(giver, result, "%s", wire_explain(result));
    successor_orphan(&giver->successor);
    return 0;
}

/* ---- An upgrade ---- */

static int send_ready_channels(struct giver *giver, struct list *sent)
{
    int result = 0;
    uint64_t swept_ms = clock_now_ms() + SWEEP_MS;
    for (struct consignment *next; result == 0 && (next = departure_take_ready(swept_ms));) {
        list_append(sent, &next->mail.link);
        giver->channels += next->channel_count;
        be_patient(giver);
        result = wire_send(&giver->wire, MESSAGE_CHANNELS, &next->parcel);
    }
    return result;
}

/*
 * The successor touches no socket unless it has sent TAKEN, and it cannot send that once this end
 * is shut. So the two always agree on who has the channels.
 */
static int hear_verdict(struct giver *giver, int result)
{
    be_patient(giver);
    if (result == 0 && (result = expect(giver, MESSAGE_TAKEN, NULL)) == 0)
        return 0;
    shutdown(giver->wire.fd, SHUT_RD);
    return expect(giver, MESSAGE_TAKEN, NULL) == 0 ? 0 : result;
}

static int move_channels(struct giver *giver)
{
    struct list sent = LIST_INIT(sent);
    departure_begin();
    int result = send_ready_channels(giver, &sent);
    if (result == 0)
        result = reporter_send_counts(&giver->wire);
    result = hear_verdict(giver, result);
    for (struct list *link; (link = list_pop(&sent));)
        departure_decide(CONTAINER_OF(link, struct consignment, mail.link), result == 0);
    return result;
}

/* -EPIPE does not prove it: hear_verdict() may have shut this end, with TAKEN already in it. */
static bool has_gone(const struct giver *giver)
{
    return socket_wait(giver->wire.fd, POLLHUP, -1, 0) == 0;
}

int giver_move(struct giver *giver)
{
    uint64_t began_ms = clock_now_ms(), deadline_ms = giver->wire.deadline_ms;
    boss_set_paused(true);
    int result = move_channels(giver);
    if (result == -ETIMEDOUT)
        return giver_fail(giver, result, "the new process stopped answering");
    if (result < 0)
        return giver_fail(giver, result, "%s", wire_explain(result));

    /* If it fails now, the channels go with it. The listeners can still be saved. */
    giver->wire.deadline_ms = MAX(deadline_ms, clock_now_ms() + PATIENCE_MS);
    result = expect(giver, MESSAGE_SERVING, NULL);
    giver->wire.cancel_fd = -1;
    if (result == -ECANCELED) { /* It is too late for a stop to call it off. */
        be_patient(giver);
        result = expect(giver, MESSAGE_SERVING, NULL);
    }
    if (result == -ETIMEDOUT || has_gone(giver))
        return giver_fail(giver, -ECONNABORTED,
                          "the new process %s after taking %zu channels, now reset",
                          result == -ETIMEDOUT ? "hung" : "died", giver->channels);

    giver->pause_ms = clock_now_ms() - began_ms;
    boss_let_go(&giver->listeners);
    listeners_free(&giver->listeners);
    boss_set_paused(false);
    return 0;
}

int giver_promote(struct giver *giver, bool relays, const struct reporter_hooks *hooks)
{
    struct parcel parcel = {0};
    if (relays && giver->successor_follows)
        record_put_number(&parcel.records, relays);
    be_patient(giver);
    int result = wire_send_once(&giver->wire, MESSAGE_PROMOTED, &parcel);
    if (result == 0)
        result = expect(giver, MESSAGE_READY, &parcel);
    struct record ready = record_of(&parcel.records);
    giver->channels_cut = (size_t)record_get_number(&ready, INT32_MAX);
    parcel_discard(&parcel);
    giver->heard_ready = result == 0;
    bool died = result == -EPIPE && has_gone(giver);
    courier_start(giver->wire.fd, CLOCK_NEVER);
    reporter_start(giver->wire.fd, giver->successor_follows, hooks);
    if (!died && result != -ETIMEDOUT)
        return 0;
    return giver_fail(giver, result, "the new process, %d, %s after it had taken over",
                      giver->successor.pid, died ? "died" : "stopped answering");
}

/* ---- A restart ---- */

int giver_store(struct giver *giver, int carrier_fd)
{
    close(giver->wire.fd);
    giver->wire = (struct wire){carrier_fd, -1, 0}; /* Nobody reads, so waiting cannot help. */
    int result = send_estate(giver);
    if (result < 0)
        return giver_fail(giver, -ENOSPC, "%s",
                          result == -EPIPE ? "systemd kept nothing; see FileDescriptorStoreMax"
                                           : strerror(-result));

    boss_let_go(&giver->listeners);
    listeners_free(&giver->listeners);
    departure_begin();
    uint64_t swept_ms = clock_now_ms() + SWEEP_MS;
    for (struct consignment *next; (next = departure_take_ready(swept_ms));)
        giver->channels += courier_send(&giver->wire, next);
    reporter_send_counts(&giver->wire);
    courier_start(carrier_fd, 0);
    reporter_start(carrier_fd, giver->successor_follows, NULL);
    successor_end(&giver->successor, 0, -1);
    return 0;
}

/* ---- Failure ---- */

/* Now that it has been reaped, there is more to say than that it went away. */
static void explain_death(struct giver *giver, bool was_child)
{
    int status = giver->successor.status;
    if (!was_child)
        snprintf(giver->cause, sizeof giver->cause, "the new process died");
    else if (WIFEXITED(status))
        snprintf(giver->cause, sizeof giver->cause, "the new process exited with status %d",
                 WEXITSTATUS(status));
    else
        snprintf(giver->cause, sizeof giver->cause, "the new process was killed by signal %d",
                 WTERMSIG(status));
}

void giver_abandon(struct giver *giver)
{
    departure_call_off();
    boss_set_paused(false);
    stats_forget_gains();
    listeners_free(&giver->listeners);
    if (giver->wire.fd >= 0)
        close(giver->wire.fd);

    struct successor *successor = &giver->successor;
    bool leaving = giver->result == -EPIPE || giver->result == -ECONNREFUSED;
    bool is_child = successor->pid == 0 || successor->pid == successor->child;
    successor_end(successor, leaving ? GRACE_MS : 0, giver->wire.cancel_fd);
    if (giver->result == -EPIPE)
        explain_death(giver, is_child);
}
