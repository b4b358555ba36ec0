/*
 * daemon/loop/loop.c and group.c, under the same names, with two loops. spin tries every
 * interleaving, and finds any broken assertion, and any thread that waits for ever.
 *
 * What the code does under a lock is one step here. Time is two flags, `quiet` and `late`.
 * Tasks are counted, and may run in any order. Scheduled tasks and group_reenter() are left out.
 *
 * -DWITHOUT=name takes one guard out of the code, and spin must then find a fault.
 */
mtype:guard = { nothing, refusal, unfinish_on_post, wake_on_post, wake_on_cancel, wake_on_release,
                look_at_queue, look_after_hooks, group_holds, end_together, deadline_alarm,
                last_collection, wake_under_lock };
#define GUARD(name) (WITHOUT != name)

#define NOT_STARTED 0
#define STARTED 1
#define SHUTTING_DOWN 2
#define SHUT_DOWN 3
#define TERMINATED 4

mtype:ending = { RUNNING, QUIET, TIMEOUT, FORCED };
/* CHANNEL is the internal task that brings a socket. RESERVED is the task of a RESERVATION. */
mtype:post = { TASK, CHANNEL, RESERVATION, RESERVED };
mtype:alarm = { UNSET, AT_QUIET, TOO_EARLY }; /* TOO_EARLY: a task ran after it was set. */

typedef Loop {
    byte state, tasks_pending;
    byte queued_tasks, queued_channels;
    bool finished, woken;
    mtype:alarm alarm = UNSET
};
Loop loops[2];
#define QUEUE_IS_EMPTY(l) (loops[l].queued_tasks + loops[l].queued_channels == 0)

mtype:ending ending = RUNNING;
bool held = true; /* group_hold(): the boss may still bring a socket. */
bool quiet;      /* No task has run for the quiet period. */
bool late;       /* The deadline has passed. */
bool bad_day;    /* If not, the deadline never comes, and the group must end without it. */

byte posts_left = 1; /* For tasks and hooks. */
byte tasks_owed;     /* Taken, and neither run nor counted as dropped. */
byte channels_owed;  /* Taken, and neither closed nor cut. */

inline reactor_wake(l) {
    assert(loops[l].state != TERMINATED);
    loops[l].woken = true
}

inline advance(l, to) {
    if
    :: loops[l].state < to -> loops[l].state = to; reactor_wake(l)
    :: else
    fi
}

inline loop_wake(l) {
    atomic {
        if
        :: loops[l].state < SHUT_DOWN || !GUARD(wake_under_lock) -> reactor_wake(l)
        :: else
        fi
    }
}

/* loop_post(), loop_reserve_task() and loop_post_reserved() */
inline take(l, kind, accepted) {
    atomic {
        accepted = loops[l].state < SHUT_DOWN || !GUARD(refusal);
        if
        :: accepted ->
            loops[l].finished = loops[l].finished && !GUARD(unfinish_on_post);
            if
            :: kind == TASK || kind == RESERVATION -> loops[l].tasks_pending++; tasks_owed++
            :: kind == CHANNEL -> channels_owed++
            :: else
            fi;
            if
            :: kind != RESERVATION ->
                loops[l].woken = loops[l].woken || QUEUE_IS_EMPTY(l) && GUARD(wake_on_post);
                loops[l].queued_channels = loops[l].queued_channels + (kind == CHANNEL);
                loops[l].queued_tasks = loops[l].queued_tasks + (kind != CHANNEL)
            :: else
            fi
        :: else
        fi
    }
}

inline loop_cancel_reservation(l) {
    atomic {
        if
        :: loops[l].state < SHUT_DOWN ->
            loops[l].tasks_pending--;
            tasks_owed--;
            loops[l].woken = loops[l].woken || GUARD(wake_on_cancel)
        :: else
        fi
    }
}

inline group_cut(reason) {
    atomic {
        if
        :: ending == RUNNING -> ending = reason; advance(0, SHUT_DOWN); advance(1, SHUT_DOWN)
        :: else
        fi
    }
}

/* ---- A loop's thread ---- */

#define self loops[me]
#define TAKEN (taken_tasks + taken_channels)
#define HAS_WORK (holds > 0 || held && GUARD(group_holds) || self.tasks_pending > 0 || TAKEN > 0)
#define IS_IDLE (!HAS_WORK && (QUEUE_IS_EMPTY(me) || !GUARD(look_at_queue)))

/* A task or a hook may post to either loop, and only a cut may refuse it. */
inline user_code() {
    atomic {
        if
        :: posts_left > 0 ->
            posts_left--;
            if
            :: take(0, TASK, ok)
            :: take(1, TASK, ok)
            fi;
            assert(ok || ending == TIMEOUT || ending == FORCED);
            ok = false
        :: true
        fi
    }
}

inline loop_end_task() {
    atomic {
        quiet = false;
        loops[0].alarm = (loops[0].alarm == UNSET -> UNSET : TOO_EARLY);
        loops[1].alarm = (loops[1].alarm == UNSET -> UNSET : TOO_EARLY);
        self.tasks_pending--;
        tasks_owed--
    }
}

inline run_task() {
    if
    :: atomic { taken_channels > 0 -> taken_channels--; assert(!hooks_ran); holds++ }
    :: atomic { taken_tasks > 0 && self.state >= SHUT_DOWN -> taken_tasks-- }
    :: atomic { taken_tasks > 0 && self.state < SHUT_DOWN -> taken_tasks-- };
        user_code();
        loop_end_task()
    fi
}

inline loop_collect_tasks() {
    atomic {
        taken_tasks = taken_tasks + self.queued_tasks;
        taken_channels = taken_channels + self.queued_channels;
        self.queued_tasks = 0;
        self.queued_channels = 0;
        self.finished = false;
        stopping = self.state >= SHUTTING_DOWN
    }
}

inline run_hooks() {
    if
    :: !hooks_ran -> hooks_ran = true; user_code()
    :: else
    fi
}

inline group_try_to_end() {
    atomic {
        if
        :: self.finished && (loops[1 - me].finished || !GUARD(end_together)) ->
            if
            :: ending == RUNNING ->
                quiet = true;
                ending = QUIET;
                advance(0, SHUT_DOWN);
                advance(1, SHUT_DOWN)
            :: ending != RUNNING || !quiet -> self.alarm = AT_QUIET
            fi
        :: else
        fi
    }
}

inline try_to_finish() {
    if
    :: IS_IDLE ->
        run_hooks();
        if
        :: atomic { IS_IDLE || !GUARD(look_after_hooks) -> self.finished = true };
            group_try_to_end()
        :: else -> self.finished = false
        fi
    :: else
    fi
}

inline take_turn() {
    loop_collect_tasks();
    if /* loop_run_some_tasks() may leave all but one for the next turn. */
    :: run_task();
        do
        :: run_task()
        :: break
        od
    :: TAKEN == 0
    fi;
    if
    :: stopping ->
        try_to_finish();
        if
        :: late -> group_cut(TIMEOUT)
        :: else
        fi
    :: else
    fi
}

inline reactor_wait() {
    atomic {
        if
        :: TAKEN > 0
        :: TAKEN == 0 && self.woken -> self.woken = false
        :: self.alarm != UNSET -> quiet = quiet || self.alarm == AT_QUIET
        :: stopping && late && GUARD(deadline_alarm)
        :: holds > 0 && !bad_day -> holds--; channels_owed-- /* A channel closes. */
        fi;
        self.alarm = UNSET
    }
}

inline cut_what_is_left() {
    if
    :: GUARD(last_collection) -> loop_collect_tasks()
    :: else
    fi;
    do
    :: run_task()
    :: TAKEN == 0 -> break
    od;
    atomic {
        assert(ending != QUIET || holds == 0 && self.tasks_pending == 0 && hooks_ran);
        channels_owed = channels_owed - holds;
        tasks_owed = tasks_owed - self.tasks_pending;
        holds = 0;
        self.tasks_pending = 0
    };
    run_hooks()
}

proctype run_loop(bit me) {
    byte taken_tasks, taken_channels, holds;
    bool stopping, hooks_ran, ok;
    self.state != NOT_STARTED;
    do
    :: self.state < SHUT_DOWN -> reactor_wait(); take_turn()
    :: else -> break
    od;
    cut_what_is_left();
    atomic { assert(hooks_ran); self.state = TERMINATED }
}

/* ---- The other threads ---- */

/* Stops the group, started or not, and then hands over what was in the accept queue. */
proctype boss() {
    bool ok;
    if
    :: atomic { advance(0, STARTED); advance(1, STARTED) }
    :: true
    fi;
    atomic { advance(0, SHUTTING_DOWN); advance(1, SHUTTING_DOWN) };
    atomic {
        take(0, CHANNEL, ok);
        assert(ok || ending != QUIET);
        ok = false
    };
    held = false;
    if
    :: GUARD(wake_on_release) -> loop_wake(0); loop_wake(1)
    :: else
    fi
}

/* At any moment: posts a task, or offloads work, which may fail to start or never end. */
proctype poster() {
    bool ok;
    bit l;
    atomic {
        select(l : 0 .. 1);
        if
        :: take(l, TASK, ok); ok = false
        :: take(l, RESERVATION, ok)
        fi;
        l = l && ok
    };
    if
    :: atomic { ok -> take(l, RESERVED, ok); assert(ok || ending != QUIET); ok = false; l = 0 }
    :: atomic { ok -> loop_cancel_reservation(l); ok = false; l = 0 }
    :: !ok || bad_day
    fi
}

/* The deadline, or SIGQUIT. */
proctype bad_news() {
    if
    :: atomic { loops[0].state >= SHUTTING_DOWN && bad_day -> late = true }
    :: atomic { loops[0].state >= SHUTTING_DOWN && bad_day -> group_cut(FORCED) }
    :: !bad_day
    fi
}

init {
    atomic {
        if
        :: bad_day = false
        :: bad_day = true
        fi;
        run run_loop(0);
        run run_loop(1);
        run boss();
        run poster();
        run bad_news()
    };
    _nr_pr == 1;
    assert(tasks_owed == 0 && channels_owed == 0 && QUEUE_IS_EMPTY(0) && QUEUE_IS_EMPTY(1))
}
