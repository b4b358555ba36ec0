#include "loop/hooks.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

struct hook {
    struct list in_level, in_registry;
    struct hooks *level;
    int64_t id;
    const void *owner;
    void (*fn)(void *);
    void *arg;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Over every level, and these two. */
static struct list registry = LIST_INIT(registry);
static int64_t last_id;

static _Atomic uint64_t unfinished;
static _Thread_local bool inside_hook;

void hooks_init(struct hooks *hooks)
{
    list_init(&hooks->entries);
    hooks->sealed = false;
}

int64_t hooks_add(struct hooks *hooks, const void *owner, void (*fn)(void *), void *arg)
{
    struct hook *hook = malloc(sizeof *hook);
    if (!hook)
        return -ENOMEM;

    pthread_mutex_lock(&lock);
    int64_t id = inside_hook || hooks->sealed ? -ESHUTDOWN : ++last_id;
    if (id > 0) {
        *hook = (struct hook){.level = hooks, .id = id, .owner = owner, .fn = fn, .arg = arg};
        list_prepend(&hooks->entries, &hook->in_level);
        list_prepend(&registry, &hook->in_registry);
        unfinished++;
    } else {
        free(hook);
    }
    pthread_mutex_unlock(&lock);
    return id;
}

static void destroy(struct hook *hook)
{
    list_remove(&hook->in_level);
    list_remove(&hook->in_registry);
    free(hook);
}

int hooks_remove(int64_t id)
{
    if (inside_hook)
        return -ESHUTDOWN;

    int result = -ENOENT;
    pthread_mutex_lock(&lock);
    LIST_EACH (at, &registry) {
        struct hook *hook = CONTAINER_OF(at, struct hook, in_registry);
        if (hook->id != id)
            continue;
        result = hook->level->sealed ? -ESHUTDOWN : 0;
        if (result == 0) {
            destroy(hook);
            unfinished--;
        }
        break;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

/* Takes the next hook of `owner`; or, with NULL, seals the level and takes anyone's. */
static bool take(struct hooks *hooks, const void *owner, struct hook *taken)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    hooks->sealed |= !owner;
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that destroy() unlinks a hook. */
    LIST_EACH (at, &hooks->entries) {
        struct hook *hook = CONTAINER_OF(at, struct hook, in_level);
        found = !owner || hook->owner == owner;
        if (found) {
            *taken = *hook;
            destroy(hook);
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

void hooks_run_owned(struct hooks *hooks, const void *owner)
{
    for (struct hook hook; take(hooks, owner, &hook);) {
        inside_hook = true;
        hook.fn(hook.arg);
        hooks_end_current();
    }
}

void hooks_run(struct hooks *hooks)
{
    hooks_run_owned(hooks, NULL);
}

uint64_t hooks_unfinished(void)
{
    return unfinished;
}

void hooks_end_current(void)
{
    if (inside_hook)
        unfinished--;
    inside_hook = false;
}
