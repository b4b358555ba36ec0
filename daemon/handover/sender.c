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
#include "handover/quiesce.h"
#include "handover/service_state.h"
#include "service/stats.h"

enum {
    SWEEP_MS = 250,    /* A worker that takes longer sends its channels late. */
    TIMEOUT_MS = 3000, /* For each step while channels are frozen. */
    GRACE_MS = 1000,   /* For a successor that is exiting by itself. */
};

int sender_fail(struct sender *sender, int result, const char *format, ...)
{
    if (sender->result == 0) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(sender->cause, sizeof sender->cause, format, arguments);
        va_end(arguments);
        sender->result = result;
    }
    return result;
}

static int fail_as_refused(struct sender *sender, const struct buffer *records)
{
    struct record record = record_of(records);
    int status = (int)record_get_number(&record, UINT8_MAX);
    struct bytes why = record_get_bytes(&record);
    const char *newline = why.size > 0 ? memchr(why.data, '\n', why.size) : NULL;
    return sender_fail(sender, -ECONNREFUSED, "the new process exited with status %d: %.*s", status,
                       newline ? (int)(newline - why.data) : 0, newline ? why.data : "");
}

/* Receives one message, which must be that one. `batch` may be NULL. */
static int expect(struct sender *sender, enum message message, struct batch *batch)
{
    struct batch received = {0};
    int result = wire_receive(&sender->wire, 0, &received);
    if (result == MESSAGE_REFUSED)
        result = fail_as_refused(sender, &received.records);
    else if (result >= 0)
        result = result == (int)message ? 0 : -EBADMSG;
    if (result == 0 && batch)
        *batch = received;
    else
        batch_discard(&received);
    return result;
}

static int send_process_state(struct sender *sender)
{
    struct batch batch = {0};
    process_state_put(&batch.records);
    return wire_send_once(&sender->wire, MESSAGE_PROCESS_STATE, &batch);
}

static void reset_deadline(struct sender *sender)
{
    sender->wire.deadline_ms = clock_now_ms() + sender->step_timeout_ms;
}

/* ---- Until the offer ---- */

static int receive_hello(struct sender *sender)
{
    struct batch hello = {0};
    int result = expect(sender, MESSAGE_HELLO, &hello);
    struct record record = record_of(&hello.records);
    sender->successor.pid = (pid_t)record_get_number(&record, INT32_MAX);
    uint64_t version = record_has_more(&record) ? record_get_number(&record, UINT64_MAX) : 1;
    batch_discard(&hello);
    if (result < 0 || sender->successor.pid == 0)
        return result < 0 ? result : -EBADMSG;
    if (version < FORMAT_OLDEST || version > FORMAT_NEWEST)
        return -EPROTONOSUPPORT;
    sender->wire.version = (unsigned)version;
    return 0;
}

static int send_listeners(struct sender *sender)
{
    int result = boss_copy(NULL, &sender->listeners);
    struct batch batch = {0};
    LIST_EACH (at, &sender->listeners) {
        if (result < 0)
            break;
        process_state_put_listener(&batch, listener_of(at));
        if (batch.fd_count == BATCH_FDS_MAX || at->next == &sender->listeners)
            result = wire_send_once(&sender->wire, MESSAGE_LISTENERS, &batch);
    }
    return result;
}

static int receive_offer(struct sender *sender)
{
    struct batch offer = {0};
    int result = expect(sender, MESSAGE_OFFER, &offer);
    if (result == 0)
        result = process_state_get_offer(&offer.records, &sender->listeners);
    batch_discard(&offer);
    return result;
}

int sender_begin(struct sender *sender, const char *binary, char *const argv[], int cancel_fd,
                 uint64_t deadline_ms)
{
    *sender = (struct sender){.listeners = LIST_INIT(sender->listeners),
                              .step_timeout_ms = TIMEOUT_MS,
                              .sweep_ms = SWEEP_MS};
    int result = successor_start(&sender->successor, binary, argv);
    sender->wire = (struct wire){.fd = result, .cancel_fd = cancel_fd, .deadline_ms = deadline_ms};
    if (result < 0)
        return sender_fail(sender, result, "cannot start %s: %s", binary, strerror(-result));

    if ((result = receive_hello(sender)) == 0 && (result = send_listeners(sender)) == 0)
        result = send_process_state(sender);
    if (result == 0 || result == -EPIPE) /* A refusal may be waiting to be read. */
        result = receive_offer(sender);
    if (result == -ETIMEDOUT)
        return sender_fail(sender, result, "the new process was not ready within upgrade_timeout");
    if (result < 0)
        return sender_fail(sender, result, "%s", wire_explain(result));
    successor_orphan(&sender->successor);
    return 0;
}

/* ---- Services that move whole ---- */

#define CANNOT_TAKE_STATE                                                                          \
    "the new process cannot take its state; to do without that, remove or rename the service"

static bool successor_would_lack_state(const struct service *service)
{
    return service_keeps_state(service) && service->is_in_successor && !service->movable;
}

/* Workers that have just answered are not stuck, so their sweeps are worth waiting for. */
static void quiesce(struct sender *sender)
{
    if (quiesce_begin(sender->wire.cancel_fd))
        sender->sweep_ms = TIMEOUT_MS;
}

static void end_quiescing(bool moved)
{
    SERVICES_EACH (service)
        quiesce_end(service, moved);
}

/* Returns what wire_send() does. If the state cannot be saved, that becomes an obstacle. */
static int send_state(struct sender *sender, struct service *service)
{
    if (!service_keeps_state(service) || !service->movable || service->obstacle)
        return 0;
    struct batch batch = {0};
    int result = service_state_put(service, &batch.records);
    if (result < 0) {
        log_warning("%s: its state could not be saved: %s", service->name, strerror(-result));
        service->obstacle = "its state could not be saved";
        buffer_free(&batch.records);
        return 0;
    }
    return wire_send_once(&sender->wire, MESSAGE_CHANNELS, &batch);
}

static int fail_at_obstacle(struct sender *sender)
{
    SERVICES_EACH (service)
        if (service->obstacle)
            return sender_fail(sender, -EBUSY, "%s must move whole, but %s", service->name,
                               service->obstacle);
    return 0;
}

/* ---- An upgrade ---- */

static int bring_to_rest(struct sender *sender)
{
    uint64_t left_ms = clock_span_ms(clock_now_ms(), sender->wire.deadline_ms);
    SERVICES_EACH (service) {
        if (successor_would_lack_state(service))
            return sender_fail(sender, -ENOTSUP, "%s: " CANNOT_TAKE_STATE, service->name);
        if (service_keeps_state(service) && service->movable) /* Restoring it may take long. */
            sender->step_timeout_ms = MAX(left_ms, TIMEOUT_MS);
    }
    quiesce(sender);
    if (socket_wait(sender->wire.cancel_fd, POLLIN, -1, 0) == 0)
        return sender_fail(sender, -ECANCELED, "%s", wire_explain(-ECANCELED));
    return fail_at_obstacle(sender);
}

static int send_states(struct sender *sender)
{
    SERVICES_EACH (service) {
        reset_deadline(sender);
        int result = send_state(sender, service);
        if (result < 0)
            return result;
    }
    return fail_at_obstacle(sender);
}

static int send_ready_channels(struct sender *sender, struct list *sent)
{
    int result = 0;
    uint64_t swept_ms = clock_now_ms() + sender->sweep_ms;
    for (struct export_batch *next; result == 0 && (next = export_take_ready(swept_ms));) {
        list_append(sent, &next->task.link);
        sender->channels += next->channel_count;
        reset_deadline(sender);
        result = wire_send(&sender->wire, MESSAGE_CHANNELS, &next->batch);
    }
    return result;
}

/*
 * The successor touches no socket unless it has sent TAKEN, and it cannot send that once this end
 * is shut. So the two always agree on who has the channels.
 */
static int receive_taken(struct sender *sender, int result)
{
    reset_deadline(sender);
    if (result == 0 && (result = expect(sender, MESSAGE_TAKEN, NULL)) == 0)
        return 0;
    shutdown(sender->wire.fd, SHUT_RD);
    return expect(sender, MESSAGE_TAKEN, NULL) == 0 ? 0 : result;
}

static int move_channels(struct sender *sender)
{
    struct list sent = LIST_INIT(sent);
    int result = send_states(sender);
    boss_set_paused(true);
    if (result == 0) {
        export_begin();
        result = send_ready_channels(sender, &sent);
    }
    if (result == 0) {
        quiesce_check_sweep();
        result = fail_at_obstacle(sender);
    }
    if (result == 0)
        result = reporter_send_counts(&sender->wire);
    result = receive_taken(sender, result);
    for (struct list *link; (link = list_pop(&sent));)
        export_decide(CONTAINER_OF(link, struct export_batch, task.link), result == 0);
    return result;
}

/* -EPIPE alone does not prove that, since receive_taken() may have shut this end for reading. */
static bool has_gone(const struct sender *sender)
{
    return socket_wait(sender->wire.fd, POLLHUP, -1, 0) == 0;
}

int sender_move(struct sender *sender)
{
    uint64_t began_ms = clock_now_ms(), deadline_ms = sender->wire.deadline_ms;
    int result = bring_to_rest(sender);
    if (result == 0)
        result = move_channels(sender);
    sender->step_timeout_ms = TIMEOUT_MS;
    if (result == -ETIMEDOUT)
        return sender_fail(sender, result, "the new process stopped answering");
    if (result < 0)
        return sender_fail(sender, result, "%s", wire_explain(result));

    /* If it fails now, the channels go with it. The listeners can still be saved. */
    sender->wire.deadline_ms = MAX(deadline_ms, clock_now_ms() + TIMEOUT_MS);
    result = expect(sender, MESSAGE_SERVING, NULL);
    sender->wire.cancel_fd = -1;
    if (result == -ECANCELED) { /* It is too late for a stop to call it off. */
        reset_deadline(sender);
        result = expect(sender, MESSAGE_SERVING, NULL);
    }
    if (result == -ETIMEDOUT || has_gone(sender))
        return sender_fail(sender, -ECONNABORTED,
                           "the new process %s after taking %zu channels, now reset",
                           result == -ETIMEDOUT ? "hung" : "died", sender->channels);

    sender->pause_ms = clock_now_ms() - began_ms;
    end_quiescing(true);
    boss_release(&sender->listeners);
    listeners_free(&sender->listeners);
    boss_set_paused(false);
    return 0;
}

int sender_promote(struct sender *sender, bool relays, const struct reporter_hooks *hooks)
{
    struct batch batch = {0};
    field_put_number(&batch.records, TAG_RELAYS, relays);
    reset_deadline(sender);
    int result = wire_send_once(&sender->wire, MESSAGE_PROMOTED, &batch);
    if (result == 0)
        result = expect(sender, MESSAGE_READY, &batch);
    struct record ready = record_of(&batch.records);
    sender->channels_cut = (size_t)field_get_number(&ready, TAG_CHANNELS_CUT, INT32_MAX);
    batch_discard(&batch);
    sender->got_ready = result == 0;
    bool died = result == -EPIPE && has_gone(sender);
    late_sender_start(wire_until(&sender->wire, CLOCK_NEVER));
    reporter_start(&sender->wire, hooks);
    if (!died && result != -ETIMEDOUT)
        return 0;
    return sender_fail(sender, result, "the new process, %d, %s after it had taken over",
                       sender->successor.pid, died ? "died" : "stopped answering");
}

/* ---- A restart ---- */

/* A restart cannot be called off, so a service that cannot move whole drains instead. */
static void store_states(struct sender *sender)
{
    SERVICES_EACH (service) {
        if (send_state(sender, service) < 0)
            service->obstacle = "the carrier would not take its state";
        if (service->obstacle) {
            log_error("%s must move whole, but %s; it will drain", service->name,
                      service->obstacle);
            quiesce_end(service, false);
            service->movable = false;
        }
        sender->lost_state |= successor_would_lack_state(service);
    }
}

int sender_store(struct sender *sender, int carrier_fd)
{
    close(sender->wire.fd);
    sender->wire.fd = carrier_fd;
    sender->wire = wire_until(&sender->wire, 0); /* Nobody reads, so waiting cannot help. */
    int result = send_process_state(sender);
    if (result < 0)
        return sender_fail(sender, -ENOSPC, "%s",
                           result == -EPIPE ? "systemd kept nothing; see FileDescriptorStoreMax"
                                            : strerror(-result));

    boss_release(&sender->listeners);
    listeners_free(&sender->listeners);
    quiesce(sender);
    store_states(sender);
    export_begin();
    uint64_t swept_ms = clock_now_ms() + sender->sweep_ms;
    for (struct export_batch *next; (next = export_take_ready(swept_ms));)
        sender->channels += late_sender_send(&sender->wire, next);
    end_quiescing(true);
    reporter_send_counts(&sender->wire);
    late_sender_start(sender->wire);
    reporter_start(&sender->wire, NULL);
    successor_end(&sender->successor, 0, -1);
    return 0;
}

/* ---- Failure ---- */

/* Once the successor has been reaped, its exit status gives a better cause than "went away". */
static void explain_death(struct sender *sender, bool was_child)
{
    int status = sender->successor.status;
    if (!was_child)
        snprintf(sender->cause, sizeof sender->cause, "the new process died");
    else if (WIFEXITED(status))
        snprintf(sender->cause, sizeof sender->cause, "the new process exited with status %d",
                 WEXITSTATUS(status));
    else
        snprintf(sender->cause, sizeof sender->cause, "the new process was killed by signal %d",
                 WTERMSIG(status));
}

void sender_abandon(struct sender *sender)
{
    export_call_off();
    end_quiescing(false);
    boss_set_paused(false);
    stats_forget_gains();
    listeners_free(&sender->listeners);
    if (sender->wire.fd >= 0)
        close(sender->wire.fd);

    struct successor *successor = &sender->successor;
    bool leaving = sender->result == -EPIPE || sender->result == -ECONNREFUSED;
    bool is_child = successor->pid == 0 || successor->pid == successor->child;
    successor_end(successor, leaving ? GRACE_MS : 0, sender->wire.cancel_fd);
    if (sender->result == -EPIPE)
        explain_death(sender, is_child);
}
