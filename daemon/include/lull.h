/*
 * lull.h: the interface between lulld and a handler module.
 *
 * A module is a shared object that defines `lull_module` (at the end of this file). lulld owns the
 * sockets, the threads and the drain; the module sees messages and writes replies.
 *
 *   service  one entry of `services` in the config
 *   loop     a service's part of one worker thread
 *   channel  one connection; it lives on one loop
 *
 * Threads. Callbacks for a loop and its channels run on that loop's thread, one at a time, and
 * never inside a lull_* call. They must not block: use lull_offload() for that. Functions marked
 * "any thread" are safe everywhere; the others fail with -EPERM off their loop.
 *
 * Results. Zero or more is success and a negative errno is failure. A call that fails keeps no
 * pointer that was passed to it and runs no callback.
 *
 * Compatibility. A module built against this file loads in every later release. Nothing here will
 * change its meaning, number or place; `lull_module` may grow at its end, with a new LULL_VERSION.
 */
#ifndef LULL_H
#define LULL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LULL_VERSION 1

#define LULL_API __attribute__((__visibility__("default")))
#define LULL_PRINTF(at) __attribute__((__format__(__printf__, at, (at) + 1)))

typedef struct lull_service lull_service; /* Valid until the process ends. */
typedef struct lull_loop lull_loop;       /* Valid until the process ends. */
typedef struct lull_channel lull_channel; /* Valid until its on_close returns. */
typedef struct lull_ref lull_ref;         /* Valid until lull_ref_free(). */

typedef void lull_fn(void *arg);

/* `channel` is NULL if it has closed meanwhile; the call is still made, so `arg` can be freed. */
typedef void lull_channel_fn(lull_channel *channel, void *arg);

/* ---- State: zeroed, of the size in `lull_module`, and valid as long as its owner. Any thread. */

LULL_API void *lull_service_state(lull_service *service); /* Shared by all loops: lock it. */
LULL_API void *lull_loop_state(lull_loop *loop);
LULL_API void *lull_channel_state(lull_channel *channel);

LULL_API lull_service *lull_loop_service(lull_loop *loop);
LULL_API lull_loop *lull_channel_loop(lull_channel *channel);

/* The service's loops, from index 0; NULL past the last. */
LULL_API lull_loop *lull_service_loop(lull_service *service, size_t index);

/* ---- Channels ---- */

/* From lull_write() and lull_send(): the bytes were taken, but wait for on_writable before more. */
#define LULL_FULL 1

/*
 * Queues all the bytes, or none. Returns 0, LULL_FULL, or -EPIPE once the channel is closing.
 * While a channel is full it is not read. Output past the service's `max_output` resets the
 * channel (-ENOBUFS), as does a lack of memory (-ENOMEM), so a stream never has a gap.
 */
LULL_API int lull_write(lull_channel *channel, const void *data, size_t size);

/* As lull_write(), inside the service's framing. -EMSGSIZE if the framing cannot carry it. */
LULL_API int lull_send(lull_channel *channel, const void *message, size_t size);

/* Takes no more messages, waits for owed replies, delivers the output, and ends the stream. */
LULL_API int lull_close(lull_channel *channel);

/* Drops the output and resets the connection. In a drain, with a reply owed, that is a cut. */
LULL_API int lull_abort(lull_channel *channel);

/* Holds messages back, and lets them come again. The calls do not nest. */
LULL_API int lull_pause(lull_channel *channel);
LULL_API int lull_resume(lull_channel *channel);

/*
 * Says that a reply will be written after this callback returns, and that it has been. The calls
 * nest; repaying what is not owed is -EINVAL. While a reply is owed the drain waits, and the end of
 * input does not close the channel.
 */
LULL_API int lull_owe(lull_channel *channel);
LULL_API int lull_repay(lull_channel *channel);

/* Writes the client's "address:port" into `text`, and returns `text`. Any thread. */
#define LULL_PEER_SIZE 64
LULL_API const char *lull_peer(lull_channel *channel, char text[LULL_PEER_SIZE]);

/* ---- References: the way to keep a channel past a callback, or reach it from elsewhere ---- */

LULL_API lull_ref *lull_ref_new(lull_channel *channel); /* Any thread. Cannot fail. */
LULL_API void lull_ref_free(lull_ref *ref);             /* Any thread. Takes NULL. */

/* The channel; NULL if it has closed or this is not its loop. Any thread. */
LULL_API lull_channel *lull_ref_channel(lull_ref *ref);

/* Runs `fn` on the channel's loop, as lull_post() does. The drain waits for it. Any thread. */
LULL_API int lull_ref_post(lull_ref *ref, lull_channel_fn *fn, void *arg);

/* ---- Tasks ---- */

/*
 * Runs `fn` on the loop, in order of posting. A task that is taken runs once, or is counted as
 * dropped at the timeout. -EAGAIN when 65,536 are waiting, -ESHUTDOWN once the loop or the service
 * has ended. Any thread.
 */
LULL_API int lull_post(lull_loop *loop, lull_fn *fn, void *arg);

enum lull_schedule_flags {
    LULL_REPEAT = 1,       /* Run every `delay_ms` until cancelled. */
    LULL_RUN_AT_DRAIN = 2, /* When the drain begins, run once more instead of being cancelled. */
};

/* Runs `fn` after `delay_ms`. Returns an id above 0, or -ESHUTDOWN once the drain has begun. */
LULL_API int64_t lull_schedule(lull_loop *loop, uint64_t delay_ms, unsigned flags, lull_fn *fn,
                               void *arg);

/* -ENOENT if the task has run or was cancelled. Ids are never reused. */
LULL_API int lull_cancel(lull_loop *loop, int64_t id);

/*
 * Runs `work`, which may block, on an offload thread, then `done` on the loop. The drain waits for
 * both until the timeout. `done` may be NULL. Fails as lull_post() does.
 */
LULL_API int lull_offload(lull_loop *loop, lull_fn *work, lull_fn *done, void *arg);

/* The same on behalf of a channel, which is neither drained nor moved until `done` has run. */
LULL_API int lull_offload_for(lull_channel *channel, lull_fn *work, lull_channel_fn *done,
                              void *arg);

/*
 * ---- Shutdown hooks. Any thread. ----
 *
 * Each runs once, last added first within its level, in this order:
 *   1. a loop's, on its thread, when it has no channels and no tasks; they may post tasks
 *   2. a module's, after on_stop of its services, last loaded module first
 *   3. the process's
 * Adding returns an id above 0. Adding or removing fails with -ESHUTDOWN from inside a hook, and
 * once that level has begun to run.
 */
LULL_API int64_t lull_loop_hook(lull_loop *loop, lull_fn *fn, void *arg);
LULL_API int64_t lull_module_hook(lull_service *service, lull_fn *fn, void *arg);
LULL_API int64_t lull_process_hook(lull_fn *fn, void *arg);
LULL_API int lull_hook_remove(int64_t id);

/* Starts the drain, as SIGTERM does, and returns at once. Any thread, any number of times. */
LULL_API void lull_stop(void);

/* ---- Logging. Any thread; never blocks. Floods of one format string are summed up. ---- */

enum lull_level { LULL_ERROR = 3, LULL_WARNING = 4, LULL_INFO = 6 };

/* The line starts with the service's name, unless that is NULL. */
LULL_API void lull_log(lull_service *service, enum lull_level level, const char *format, ...)
    LULL_PRINTF(3);

/* ---- Settings: the module's own keys in its service's config entry ---- */

enum lull_type {
    LULL_TEXT = 1,
    LULL_INTEGER,
    LULL_BOOLEAN,  /* Read as 0 or 1. */
    LULL_DURATION, /* Read in milliseconds. */
    LULL_SIZE,     /* Read in bytes. */
};

/* lulld's own keys for a service are refused. One that a later release adds gives way to these. */
struct lull_setting {
    const char *key;
    enum lull_type type;
    const char *fallback; /* The default, as text ("8", "true", "2s"). NULL: the key is required. */
    int64_t min, max;     /* For numbers. Give both, or neither for anything from 0 up. */
};

/* A declared key's value; NULL or 0 for any other key. It never changes. Any thread. */
LULL_API const char *lull_setting_text(lull_service *service, const char *key);
LULL_API int64_t lull_setting_number(lull_service *service, const char *key);

/* False for a one-way service. Any thread. */
LULL_API bool lull_expects_reply(lull_service *service);

/* ---- Hand-over ---- */

/*
 * Appends to the state that on_restore will get. -EINVAL outside on_save. Past 16 MiB in all it is
 * -EMSGSIZE, and after any failure the channel does not move.
 */
LULL_API int lull_save(lull_channel *channel, const void *data, size_t size);

/* ---- The module ---- */

/* Why a channel closed. Later releases may add reasons. */
enum lull_reason {
    LULL_CLOSED_BY_PEER = 1,
    LULL_CLOSED_BY_HANDLER,
    LULL_CLOSED_BY_DRAIN,
    LULL_CLOSED_IDLE,
    LULL_CLOSED_RESET,   /* The connection failed. */
    LULL_CLOSED_ABORTED, /* lull_abort() */
    LULL_CLOSED_REFUSED, /* The peer broke the framing or a limit. */
    LULL_CLOSED_CUT,     /* lulld ran out of time or resources for it. */
    LULL_CLOSED_MOVED,   /* It lives on in another process. */
};

enum lull_module_flags {
    /* The module needs message boundaries: `framing` defaults to "line", and "none" is an error. */
    LULL_FRAMED = 1,
    /* on_save captures owed replies too, so a channel need not repay them before it moves. */
    LULL_SAVES_OWED = 2,
};

/* Only `version`, `name` and `on_message` are required. */
struct lull_module {
    unsigned version; /* LULL_VERSION */
    const char *name; /* Channels move only between modules of one name. */
    unsigned flags;
    size_t service_size, loop_size, channel_size;
    const struct lull_setting *settings; /* Ends with a NULL key. */

    /* These three run off the loops, and may block. `lulld --check` calls none of them. */
    int (*on_start)(lull_service *service);   /* A negative errno fails the start or the reload. */
    void (*on_reload)(lull_service *service); /* A reload has kept this service. */
    void (*on_stop)(lull_service *service);   /* The last call; not after a failed on_start. */

    /* The first call on each loop. It can overlap on_start only if that posts a task. */
    void (*on_loop_start)(lull_loop *loop);

    void (*on_open)(lull_channel *channel);
    /* One message without its framing, or with no framing whatever has arrived. Copy to keep. */
    void (*on_message)(lull_channel *channel, const void *data, size_t size);
    /* The client has sent its last whole message. The channel closes once no reply is owed. */
    void (*on_input_end)(lull_channel *channel);
    /* After LULL_FULL, the output has gone. */
    void (*on_writable)(lull_channel *channel);
    /* The place to say goodbye. Messages may still follow. */
    void (*on_drain)(lull_channel *channel);
    /* Exactly once for each on_open, and each on_restore that succeeded. */
    void (*on_close)(lull_channel *channel, enum lull_reason reason);

    /*
     * With these two, channels move to the next process on an upgrade or a restart; without, they
     * drain. on_save must leave the channel usable, since a hand-over can be called off; if it
     * fails, that channel drains. on_restore stands in for on_open, and may be given what any
     * earlier version of the module saved; if it fails, that channel is reset. A restored channel
     * is not paused. From on_save until the channel has moved or stayed, usually a few
     * milliseconds, the service's tasks on that loop wait. From any other callback, the calls that
     * would change the channel fail with -EBUSY.
     */
    int (*on_save)(lull_channel *channel);
    int (*on_restore)(lull_channel *channel, const void *data, size_t size);
};

LULL_API extern const struct lull_module lull_module;

#ifdef __cplusplus
}
#endif

#endif
