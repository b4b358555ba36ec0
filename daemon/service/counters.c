#include "service/counters.h"

const struct counter_label counter_labels[COUNTERS] = {
    [COUNTER_ACCEPTED] = {"channels_accepted", "Connections accepted."},
    [COUNTER_DENIED] = {"channels_denied", "Connections refused by the allow and deny lists."},
    [COUNTER_CLOSED] = {"channels_closed",
                        "Channels that ended, but for those that were cut or found no upstream."},
    [COUNTER_CLOSED_ON_SILENCE] = {"channels_closed_on_silence",
                                   "Channels that a drain closed because they were silent."},
    [COUNTER_CUT] = {"channels_cut", "Channels that lulld reset for lack of time or resources."},
    [COUNTER_BYTES_RECEIVED] = {"bytes_received", "Bytes read from clients."},
    [COUNTER_BYTES_SENT] = {"bytes_sent", "Bytes written to clients."},
    [COUNTER_BYTES_UNSENT] = {"bytes_unsent", "Bytes of output that cut channels did not deliver."},
    [COUNTER_BYTES_REFUSED] = {"bytes_refused", "Bytes from clients that were never handled."},
    [COUNTER_MESSAGES] = {"messages", "Messages given to the handler."},
    [COUNTER_CLOSED_ON_GUESS] =
        {"channels_closed_on_guess",
         "Proxied channels that a drain closed without knowing that their work had ended."},
    [COUNTER_NO_UPSTREAM] = {"channels_no_upstream",
                             "Clients that were turned away because no upstream could be reached."},
    [COUNTER_ABORTED] =
        {"channels_aborted",
         "Closed channels that were reset for bad input, for a limit, or by their handler."},
    [COUNTER_NOT_FOLLOWED] =
        {"channels_not_followed",
         "Proxied channels that could not be followed in the service's protocol."},
    [COUNTER_REQUESTS_BEGUN] = {"requests_begun", "Requests relayed to an upstream."},
    [COUNTER_REQUESTS_ANSWERED] = {"requests_answered",
                                   "Requests whose whole reply came from the upstream."},
    [COUNTER_REQUESTS_UNANSWERED] =
        {"requests_unanswered",
         "Relayed requests that ended with no whole reply seen, whoever was the cause."},
    [COUNTER_CONNECTS_FAILED] =
        {"connects_failed",
         "Attempts to connect to an upstream, or a module's server, that failed."},
    [COUNTER_HOLD_TIMEOUTS] = {"hold_timeouts",
                               "Held clients that got no upstream within hold_timeout."},
    [COUNTER_DETACHED] = {"channels_detached",
                          "Times that a client was kept while its upstream was drained."},
    [COUNTER_REPLAYS_FAILED] =
        {"replays_failed",
         "Detached clients that were reset because the next upstream refused their session."},
    [COUNTER_TLS_HANDSHAKES] = {"tls_handshakes", "TLS handshakes that succeeded."},
    [COUNTER_TLS_RESUMED] = {"tls_handshakes_resumed", "Those of them that resumed a session."},
    [COUNTER_TLS_HANDSHAKES_FAILED] = {"tls_handshakes_failed",
                                       "TLS handshakes that failed or timed out."},
    [COUNTER_OUTBOUND] = {"channels_outbound", "Outbound channels that the module has opened."},
    [COUNTER_TRUNCATED] = {"messages_truncated",
                           "Syslog messages of which only the start was kept."},
    [COUNTER_KILLED] = {"channels_killed", "Connections reset by lullctl kill."},
};

const uint32_t duration_bounds_ms[DURATION_BOUNDS] = {1,   5,   10,   25,   50,   100,
                                                      250, 500, 1000, 2500, 5000, 10000};

void counters_add_answer(struct counters *counters, uint32_t duration_ms)
{
    unsigned bucket = 0;
    while (bucket < DURATION_BOUNDS && duration_ms > duration_bounds_ms[bucket])
        bucket++;
    counters_add(counters, COUNTER_FIRST_BUCKET + bucket, 1);
    counters_add(counters, COUNTER_DURATION_MS, duration_ms);
    counters_add(counters, COUNTER_REQUESTS_ANSWERED, 1);
}

void totals_add(struct totals *totals, const struct counters *counters)
{
    for (int i = 0; i < COUNTERS; i++)
        totals->values[i] += counters->values[i];
}

void totals_add_totals(struct totals *totals, const struct totals *more)
{
    for (int i = 0; i < COUNTERS; i++)
        totals->values[i] += more->values[i];
}

bool totals_show_loss(const struct totals *totals)
{
    return totals->values[COUNTER_CUT] > 0 || totals->values[COUNTER_CLOSED_ON_GUESS] > 0 ||
           totals->values[COUNTER_NO_UPSTREAM] > 0 || totals->values[COUNTER_ABORTED] > 0 ||
           totals->values[COUNTER_TRUNCATED] > 0;
}
