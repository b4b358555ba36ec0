"""Shows that the ledger can fail, by taking one safeguard at a time out of the daemon.

Each mutant plays seeds from 1 until it is caught by the check that is there for its safeguard: a
failure for any other reason proves nothing. Only the files that it changes are compiled. Arguments
choose the mutants whose names contain them.
"""

import collections
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from support.build import BUILD, ROOT

ROUNDS = 3000

Mutant = collections.namedtuple("Mutant", "name kind caught_by edits")


class Body(collections.namedtuple("Body", "file function body")):
    """Gives a function a new body."""

    def apply(self, source):
        return re.subn(rf"(?ms)^(\w[\w ]* {self.function}\([^)]*\)\n{{).*?^}}",
                       lambda found: f"{found[1]}{self.body}\n}}", source)


class Swap(collections.namedtuple("Swap", "file old new")):
    def apply(self, source):
        return source.replace(self.old, self.new), source.count(self.old)


MUTANTS = [
    Mutant("no lingering close", "plain", "what_ran_was_answered", [
        Body("channel/settle.c", "close_gracefully", """
            stream_flush(&channel->client);
            if (!stream_has_output(&channel->client))
                channel_end(channel, channel->reason, channel->phase == CHANNEL_CLOSING);""")]),
    Mutant("no emptying of the accept queue", "plain", "what_had_arrived_was_answered", [
        Body("boss/boss.c", "empty_and_close", """
            listener->clients_owed = 0;
            close_for_good(listener);""")]),
    Mutant("no patience", "plain", "the_proxy_is_patient", [
        Body("proxy/proxy.c", "default_times", """
            uint64_t silence_ms = MAX(drain->quiet_period_ms, SILENCE_MIN_MS);
            return (struct settle_times){.silence_ms = MIN(silence_ms, drain->timeout_ms / 4),
                                         .last_call_ms = drain->timeout_ms / 2};""")]),
    Mutant("timeouts that judge without polling", "plain", "only_the_idle_time_out", [
        Body("channel/settle.c", "has_news", "return false;"),
        Body("loop/reactor.c", "sleep_until", """
            reactor->sockets_ready = false;
            set_alarm(reactor, until_ms);
            uv_run(&reactor->uv, UV_RUN_ONCE);
            reactor->polled_ms = reactor->now_ms = clock_now_ms();
            if (reactor->sockets_ready)
                gather_events(reactor);""")]),
    Mutant("a pause counted as time spent stuck", "plain", "paused_is_not_stuck", [
        Body("lifecycle/stop.c", "stop_overtime_ms",
             "return clock_span_ms(stop_get().deadline_ms, clock_now_ms());")]),
    Mutant("no report of an old process's losses", "plain", "leftovers_are_answered_for", [
        Body("handover/reporter.c", "send_counts", """
            struct batch none = {0};
            return even_if_none ? wire_send_once(wire, MESSAGE_COUNTS, &none) : 0;""")]),

    Mutant("no patience for what cannot be followed", "proxying", "guesses_wait_for_last_call", [
        Swap("proxy/proxy.c", ".last_call_ms = timeout_ms * 4 / 5,", ".last_call_ms = 0,")]),
    Mutant("no count of guesses", "proxying", "losses_are_counted", [
        Swap("channel/settle.c", "channel->guessed = true;", "")]),
    Mutant("no HTTP/1 goodbye", "proxying", "goodbye_is_said_at_once", [
        Body("protocol/http1.c", "is_goodbye_due", "return false;")]),
    Mutant("an HTTP/1 goodbye inside a pipeline", "proxying", "what_was_disowned_never_ran", [
        Swap("protocol/http1.c", "!starts_tunnel(response) && pipeline_has_one(&self->pipeline)",
             "!starts_tunnel(response)")]),
    Mutant("no first HTTP/2 goodbye", "proxying", "goodbye_is_said_at_once", [
        Swap("protocol/http2.c", "} else if (self->goodbye == GOODBYE_UNSAID &&",
             "} else if (false &&")]),
    Mutant("no last HTTP/2 goodbye", "proxying", "goodbye_is_said", [
        Swap("protocol/http2.c", "put_goaway(self, self->last_id, context);", "")]),
    Mutant("an HTTP/2 goodbye that disowns too soon", "proxying", "what_was_disowned_never_ran", [
        Swap("protocol/http2.c", "put_goaway(self, ID_MAX,", "put_goaway(self, self->last_id,")]),
    Mutant("no WebSocket goodbye to the client", "proxying", "goodbye_is_said", [
        Swap("protocol/websocket.c", "context->insert = BYTES(CLOSE_TO_CLIENT);", "")]),
    Mutant("no WebSocket goodbye to the upstream", "proxying", "goodbye_is_said", [
        Swap("protocol/websocket.c", "context->insert = BYTES(CLOSE_TO_UPSTREAM);", "")]),
    Mutant("one WebSocket reply for a whole pipeline", "proxying", "losses_are_counted", [
        Swap("protocol/websocket.c", "--*other;", "*other = 0;")]),
    Mutant("no PostgreSQL goodbye", "proxying", "goodbye_is_said", [
        Body("protocol/postgresql.c", "goodbye", "")]),
    Mutant("no wait for a PostgreSQL transaction", "proxying", "what_began_was_finished", [
        Swap("protocol/postgresql.c", "self->in_transaction = status != 'I';", "")]),
    Mutant("a Redis goodbye inside a transaction", "proxying", "what_began_was_finished", [
        Body("protocol/redis.c", "follow_transaction", "")]),
    Mutant("no replay of a Redis session", "proxying", "upstreams_get_what_was_sent", [
        Swap("proxy/attach.c", "if (session.size == 0) {", "if (true) {")]),
    Mutant("no detaching", "proxying", "a_restart_keeps_its_clients", [
        Body("proxy/detach.c", "can_detach", "return false;")]),
    Mutant("no holding", "proxying", "a_client_is_held", [
        Body("proxy/hold.c", "is_overdue", "return true;")]),
    Mutant("new clients left out of a hand-over", "proxying", "nobody_vanishes", [
        Swap("handover/export.c", "    struct packed packed = {.fields.secret = true};", """
            if (!channel_config(channel)->tls && channel->opened && channel->handled_bytes == 0) {
                channel->move = CHANNEL_STAYS;
                channel_abort(channel, LULL_CLOSED_MOVED);
                return;
            }
            struct packed packed = {.fields.secret = true};""")]),
    Mutant("no wait for a drained upstream", "proxying", "a_drained_upstream_is_unused", [
        Body("service/snapshot.c", "snapshot_is_unused", "return true;")]),
    Mutant("no check after a resume", "proxying", "upstreams_get_what_was_sent", [
        Swap("proxy/upstream.c",
             "server->needs_check = upstream->pool->holds || upstream->pool->checks_ask;",
             "server->needs_check = false;")]),
    Mutant("no close_notify", "proxying", "only_a_cut_is_a_reset", [
        Swap("io/tls.c", "send_alert(transport, TLS_CLOSE_NOTIFY)", "0")]),
    Mutant("a request sent again when its upstream dies", "proxying", "nothing_runs_twice", [
        Swap("proxy/relay.c", "        run->channel->handled_bytes += fed.size;", """
            extern _Thread_local struct buffer last_sent;
            extern _Thread_local struct channel *last_sender;
            if (fed.size > 0) {
                buffer_free(&last_sent);
                buffer_append(&last_sent, bytes.data, fed.size);
                last_sender = run->channel;
            }
            run->channel->handled_bytes += fed.size;"""),
        Swap("proxy/proxy.c", "    relay_pump(&proxy->relay, channel);", """
            extern _Thread_local struct buffer last_sent;
            extern _Thread_local struct channel *last_sender;
            stream_check_error(channel->upstream);
            if (channel->upstream->error && last_sender == channel &&
                tracking_exchange(&proxy->relay.tracking) == EXCHANGE_PENDING) {
                last_sender = NULL;
                attach_drop_upstream(proxy, false);
                buffer_append(&channel->input, buffer_data(&last_sent), buffer_size(&last_sent));
                proxy->link = LINK_DETACHED;
                channel_wake(channel);
                return;
            }
            relay_pump(&proxy->relay, channel);"""),
        Swap("proxy/proxy.c", "enum { SILENCE_MIN_MS", """
            _Thread_local struct buffer last_sent;
            _Thread_local struct channel *last_sender;
            enum { SILENCE_MIN_MS""")]),
    Mutant("a TLS sequence number that a hand-over rewinds", "proxying", "no_byte_is_changed", [
        Swap("tls/connection.c", "get_keys(fields, TAG_TLS_WRITE_KEYS, &records->write);", """
            get_keys(fields, TAG_TLS_WRITE_KEYS, &records->write);
            records->write.sequence -= records->write.sequence > 0;""")]),

    Mutant("state saved while its channels still run", "sharing", "the_count_is_exact", [
        Body("handover/quiesce.c", "quiesce_begin", "return false;")]),
    Mutant("channels frozen before their tasks have run", "sharing",
           "acknowledged_messages_are_delivered", [
               Body("handover/quiesce.c", "is_included", """
                   return service->stage == SERVICE_LISTED && service->movable &&
                          service_keeps_state(service);""")]),
    Mutant("subscribers closed before publishers", "sharing",
           "acknowledged_messages_are_delivered", [
               Body("module/close_order.c", "close_order_allows", "return true;")]),
]


def mutate(mutant):
    """The text of each file that it changes."""
    sources = {}
    for edit in mutant.edits:
        source = sources.get(edit.file) or (ROOT / "daemon" / edit.file).read_text()
        sources[edit.file], count = edit.apply(source)
        assert count == 1, f"this no longer applies: {edit}"
    return sources


def build(mutant, folder):
    """Makes the folder a build of its own, which shares all but lulld."""
    for file, source in mutate(mutant).items():
        path = folder / "daemon" / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    for name in "lullctl", "modules", "chaos", "released":
        (folder / name).symlink_to(BUILD / name)
    subprocess.run([os.environ.get("MAKE", "make"), "-s", "-C", ROOT, "chaos-mutant",
                    f"BUILD={BUILD}", f"MUTANT={folder}"], check=True)


def first_catch(mutant, folder):
    """Returns the seed and the fault, or None."""
    command = [sys.executable, "-B", Path(__file__).with_name("chaos.py"), "--seed=1",
               f"--rounds={ROUNDS}", f"--failures={ROUNDS}", f"--kind={mutant.kind}"]
    with subprocess.Popen(command, env={**os.environ, "LULLD_BUILD": str(folder)},
                          stdout=subprocess.PIPE, text=True, errors="replace") as ledger:
        for line in ledger.stdout:
            if caught := re.match(rf"FAILED seed (\d+): ({mutant.caught_by}: .*)", line):
                ledger.terminate()
                ledger.communicate()
                return caught.groups()
    return None


def is_caught(mutant):
    with tempfile.TemporaryDirectory(prefix="lulld-") as folder:
        build(mutant, Path(folder))
        caught = first_catch(mutant, folder)
    outcome = "caught in round {}\n  {}".format(*caught) if caught else f"SURVIVED {ROUNDS} rounds"
    print(f"{mutant.name}: {outcome}", flush=True)
    return bool(caught)


def main():
    words = sys.argv[1:] or [""]
    return not all([is_caught(mutant) for mutant in MUTANTS
                    if any(word in mutant.name for word in words)])


if __name__ == "__main__":
    sys.exit(main())
