/* The account of a stop: its progress, what was stuck, the last line and the exit status. */
#pragma once

#include "handover/final_report.h"
#include "lifecycle/stop.h"

enum { REPORT_PROGRESS_SIZE = 96 };

/* Records the status of exit() or a failed start. The first wins; after a loss, 0 becomes 75. */
void report_give_status(int status);

/* Counts start from here. For the main thread, once the workers have started. */
void report_begin(void);

/* The ordinary traffic of the delay is no part of the drain. What was lost in it still counts. */
void report_end_delay(void);

/* Says how the loops ended. For the main thread. */
void report_set_reason(const char *reason);

/* Logs "stuck: …", and makes the stop count as a loss. Any thread. */
void report_stuck(const char *format, ...) __attribute__((format(printf, 1, 2)));

/*
 * Adds it all up, once, with what earlier processes have done during this stop. The report is for
 * the caller to show, and then to publish.
 */
const struct report *report_make(const struct stop *stop);
void report_publish(void);

/* Before publishing: the successor has stopped too, and its report covers both. NULL if it died. */
void report_adopt(const struct report *successors);

/* The published report; NULL at the deadline. Any thread. */
const struct report *report_wait(uint64_t deadline_ms);

/* One line for people. Returns `text`. Any thread. */
const char *report_progress(const struct stop *stop, char text[REPORT_PROGRESS_SIZE]);
