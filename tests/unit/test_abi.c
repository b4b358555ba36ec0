/*
 * Version 1 of lull.h, as the modules that were built against it know it. Nothing here may ever
 * change: a failure, or an error from the compiler, means that those modules would break.
 */
#include "lull.h"
#include "unit.h"

struct module_v1 {
    unsigned version;
    const char *name;
    unsigned flags;
    size_t service_size, loop_size, channel_size;
    const struct lull_setting *settings;
    int (*on_start)(lull_service *);
    void (*on_reload)(lull_service *);
    void (*on_stop)(lull_service *);
    void (*on_loop_start)(lull_loop *);
    void (*on_open)(lull_channel *);
    void (*on_message)(lull_channel *, const void *, size_t);
    void (*on_input_end)(lull_channel *);
    void (*on_writable)(lull_channel *);
    void (*on_drain)(lull_channel *);
    void (*on_close)(lull_channel *, enum lull_reason);
    int (*on_save)(lull_channel *);
    int (*on_restore)(lull_channel *, const void *, size_t);
};

struct setting_v1 {
    const char *key;
    enum lull_type type;
    const char *fallback;
    int64_t min, max;
};

#define SAME_TYPE(a, b) __builtin_types_compatible_p(__typeof__(a), __typeof__(b))

#define MEMBER(name, member)                                                                       \
    assert_true(offsetof(struct lull_##name, member) == offsetof(struct name##_v1, member) &&      \
                SAME_TYPE((struct lull_##name){0}.member, (struct name##_v1){0}.member))

#define FUNCTION(name, type) assert_true(SAME_TYPE(name, type))

typedef void fn_v1(void *);
typedef void channel_fn_v1(lull_channel *, void *);

TEST(structures_keep_their_layout)
{
    MEMBER(module, version);
    MEMBER(module, name);
    MEMBER(module, flags);
    MEMBER(module, service_size);
    MEMBER(module, loop_size);
    MEMBER(module, channel_size);
    MEMBER(module, settings);
    MEMBER(module, on_start);
    MEMBER(module, on_reload);
    MEMBER(module, on_stop);
    MEMBER(module, on_loop_start);
    MEMBER(module, on_open);
    MEMBER(module, on_message);
    MEMBER(module, on_input_end);
    MEMBER(module, on_writable);
    MEMBER(module, on_drain);
    MEMBER(module, on_close);
    MEMBER(module, on_save);
    MEMBER(module, on_restore);
    /* A new member needs a new version, so that lulld reads no further than a module has written.
     */
    assert_true(LULL_VERSION > 1 || sizeof(struct lull_module) == sizeof(struct module_v1));

    MEMBER(setting, key);
    MEMBER(setting, type);
    MEMBER(setting, fallback);
    MEMBER(setting, min);
    MEMBER(setting, max);
    assert_int_equal(sizeof(struct lull_setting), sizeof(struct setting_v1));
}

TEST(constants_keep_their_values)
{
    static const int pairs[][2] = {
        {LULL_FULL, 1},
        {LULL_PEER_SIZE, 64},
        {LULL_REPEAT, 1},
        {LULL_RUN_AT_DRAIN, 2},
        {LULL_ERROR, 3},
        {LULL_WARNING, 4},
        {LULL_INFO, 6},
        {LULL_TEXT, 1},
        {LULL_INTEGER, 2},
        {LULL_BOOLEAN, 3},
        {LULL_DURATION, 4},
        {LULL_SIZE, 5},
        {LULL_CLOSED_BY_PEER, 1},
        {LULL_CLOSED_BY_HANDLER, 2},
        {LULL_CLOSED_BY_DRAIN, 3},
        {LULL_CLOSED_IDLE, 4},
        {LULL_CLOSED_RESET, 5},
        {LULL_CLOSED_ABORTED, 6},
        {LULL_CLOSED_REFUSED, 7},
        {LULL_CLOSED_CUT, 8},
        {LULL_CLOSED_MOVED, 9},
        {LULL_FRAMED, 1},
        {LULL_SAVES_OWED, 2},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        assert_int_equal(pairs[i][0], pairs[i][1]);
}

TEST(functions_keep_their_types)
{
    FUNCTION(lull_service_state, void *(lull_service *));
    FUNCTION(lull_loop_state, void *(lull_loop *));
    FUNCTION(lull_channel_state, void *(lull_channel *));
    FUNCTION(lull_loop_service, lull_service * (lull_loop *));
    FUNCTION(lull_channel_loop, lull_loop * (lull_channel *));
    FUNCTION(lull_service_loop, lull_loop * (lull_service *, size_t));
    FUNCTION(lull_write, int(lull_channel *, const void *, size_t));
    FUNCTION(lull_send, int(lull_channel *, const void *, size_t));
    FUNCTION(lull_close, int(lull_channel *));
    FUNCTION(lull_abort, int(lull_channel *));
    FUNCTION(lull_pause, int(lull_channel *));
    FUNCTION(lull_resume, int(lull_channel *));
    FUNCTION(lull_owe, int(lull_channel *));
    FUNCTION(lull_repay, int(lull_channel *));
    FUNCTION(lull_peer, const char *(lull_channel *, char *));
    FUNCTION(lull_ref_new, lull_ref * (lull_channel *));
    FUNCTION(lull_ref_free, void(lull_ref *));
    FUNCTION(lull_ref_channel, lull_channel * (lull_ref *));
    FUNCTION(lull_ref_post, int(lull_ref *, channel_fn_v1 *, void *));
    FUNCTION(lull_post, int(lull_loop *, fn_v1 *, void *));
    FUNCTION(lull_schedule, int64_t(lull_loop *, uint64_t, unsigned, fn_v1 *, void *));
    FUNCTION(lull_cancel, int(lull_loop *, int64_t));
    FUNCTION(lull_offload, int(lull_loop *, fn_v1 *, fn_v1 *, void *));
    FUNCTION(lull_offload_for, int(lull_channel *, fn_v1 *, channel_fn_v1 *, void *));
    FUNCTION(lull_loop_hook, int64_t(lull_loop *, fn_v1 *, void *));
    FUNCTION(lull_module_hook, int64_t(lull_service *, fn_v1 *, void *));
    FUNCTION(lull_process_hook, int64_t(fn_v1 *, void *));
    FUNCTION(lull_hook_remove, int(int64_t));
    FUNCTION(lull_stop, void(void));
    FUNCTION(lull_log, void(lull_service *, enum lull_level, const char *, ...));
    FUNCTION(lull_setting_text, const char *(lull_service *, const char *));
    FUNCTION(lull_setting_number, int64_t(lull_service *, const char *));
    FUNCTION(lull_expects_reply, bool(lull_service *));
    FUNCTION(lull_save, int(lull_channel *, const void *, size_t));
}

TEST_MAIN(cmocka_unit_test(structures_keep_their_layout),
          cmocka_unit_test(constants_keep_their_values),
          cmocka_unit_test(functions_keep_their_types))
