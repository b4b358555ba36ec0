/* lullctl: sends one request to the daemon and shows the reply (see control/request.h). */
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sysexits.h>
#include <unistd.h>

#include "base/address.h"
#include "base/quantity.h"
#include "control/request.h"

enum { RETRIES_MAX = 10 }; /* Each needs another upgrade, unless the new process has hung. */
enum { NO_ANSWER = -1, RETRY = -2 };

static const char usage[] =
    "Usage: lullctl [-s|--socket PATH] [--json] COMMAND\n"
    "\n"
    "  status                     show the process, its services and their upstreams\n"
    "  channels [SERVICE]         show each connection, and what a stop would wait for\n"
    "  kill ID                    reset one of those connections\n"
    "  reload                     apply the config file: all of it, or none\n"
    "  upgrade                    hand every connection to the binary now on disk\n"
    "  drain [--wait] [--timeout D] SERVICE [UPSTREAM]\n"
    "                             close its connections as they settle, and take no more\n"
    "  resume [--wait] [--timeout D] SERVICE [UPSTREAM]\n"
    "                             take new connections again; wait until the upstream is ready\n"
    "  stop [--quiet-period D] [--timeout D]\n"
    "                             drain, print the report, and exit with the daemon's status\n"
    "\n"
    "  -s, --socket PATH          the daemon's control_socket (/run/lulld/control)\n"
    "      --json                 print reports as JSON\n"
    "      --help, --version\n";

static _Noreturn void fail_usage(const char *problem)
{
    errx(EX_USAGE, "%s; see lullctl --help", problem);
}

/* A word of a request has no spaces, and an older daemon knows fewer units. */
static void append_duration(struct buffer *line, const char *option, const char *text)
{
    int64_t duration_ms;
    char plain[QUANTITY_TEXT_SIZE];
    const char *ambiguity = quantity_duration_ambiguity(text);
    if (quantity_parse_duration(text, &duration_ms) < 0)
        errx(EX_USAGE, "%s \"%s\": %s; see lullctl --help", option, text,
             ambiguity ? ambiguity : "expected a duration, such as 500ms or 2s");
    buffer_printf(line, " %s=%s", option, quantity_format_duration(duration_ms, plain));
}

/* Makes the request's line, and returns the socket's path. */
static const char *parse_arguments(int argc, char **argv, struct buffer *line)
{
    static const struct option options[] = {{"socket", required_argument, NULL, 's'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"quiet-period", required_argument, NULL, 'q'},
                                            {"timeout", required_argument, NULL, 't'},
                                            {"wait", no_argument, NULL, 'w'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'v'},
                                            {0}};
    const char *path = "/run/lulld/control", *quiet_period = NULL, *timeout = NULL;
    bool json = false, wait = false;
    for (int option; (option = getopt_long(argc, argv, "s:h", options, NULL)) != -1;) {
        switch (option) {
        case 's':
            path = optarg;
            break;
        case 'j':
            json = true;
            break;
        case 'q':
            quiet_period = optarg;
            break;
        case 't':
            timeout = optarg;
            break;
        case 'w':
            wait = true;
            break;
        case 'h':
            exit(fputs(usage, stdout) < 0);
        case 'v':
            exit(puts("lullctl " LULLD_VERSION) < 0);
        default:
            fail_usage("bad usage");
        }
    }
    bool stops = optind < argc && strcmp(argv[optind], "stop") == 0;
    bool has_target = optind < argc &&
                      (strcmp(argv[optind], "drain") == 0 || strcmp(argv[optind], "resume") == 0);
    if (quiet_period && !stops)
        fail_usage("--quiet-period is for stop");
    if (timeout && !stops && !has_target)
        fail_usage("--timeout is for stop, drain and resume");
    if (wait && !has_target)
        fail_usage("--wait is for drain and resume");

    buffer_printf(line, "%s", json ? "json" : "");
    for (int i = optind; i < argc; i++)
        buffer_printf(line, " %s", argv[i]);
    if (quiet_period)
        append_duration(line, "--quiet-period", quiet_period);
    if (timeout)
        append_duration(line, "--timeout", timeout);
    if (wait)
        buffer_printf(line, " --wait");
    return path;
}

static void check_request(const struct buffer *line)
{
    char copy[REQUEST_BYTES_MAX];
    if (line->failed || buffer_size(line) >= sizeof copy)
        fail_usage("the command is too long");
    snprintf(copy, sizeof copy, "%.*s", (int)buffer_size(line), buffer_data(line));
    const char *problem = request_parse(copy, &(struct request){0});
    if (problem)
        fail_usage(problem);
}

static FILE *send_request(const char *path, const struct buffer *line)
{
    struct sockaddr_un address;
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (fd < 0 || (errno = -unix_address_make(path, &address)) ||
        connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        err(EXIT_FAILURE, "cannot reach lulld at %s", path);

    /* This fails if the daemon has refused already, and then its reply says why. */
    send(fd, buffer_data(line), buffer_size(line), MSG_NOSIGNAL);
    FILE *reply = fdopen(fd, "r");
    if (!reply)
        err(EXIT_FAILURE, "cannot read the reply");
    return reply;
}

/* Reads to the end, which after a stop is the end of the daemon. Returns the status if any. */
static int show_reply(FILE *reply, bool may_retry)
{
    bool on_terminal = isatty(STDERR_FILENO), progress_shown = false;
    int64_t status = NO_ANSWER;
    char *line = NULL;
    for (size_t size = 0; status != RETRY && getline(&line, &size, reply) > 0;) {
        line[strcspn(line, "\n")] = '\0';
        char *text = line;
        const char *label = strsep(&text, " ");
        if (!text)
            continue;
        if (progress_shown)
            fputs("\r\033[K", stderr);
        if ((progress_shown = on_terminal && strcmp(label, "progress") == 0))
            fputs(text, stderr);
        else if (strcmp(label, "out") == 0)
            puts(text);
        else if (strcmp(label, "err") == 0)
            warnx("%s", text);
        else if (strcmp(label, "exit") == 0)
            quantity_parse_number(text, &status);
        else if (strcmp(label, "retry") == 0 && may_retry)
            status = RETRY;
    }
    free(line);
    return (int)status;
}

int main(int argc, char **argv)
{
    struct buffer line = {0};
    const char *path = parse_arguments(argc, argv, &line);
    check_request(&line);
    buffer_append(&line, "\n", 1);

    int status = RETRY;
    for (int retries = 0; status == RETRY; retries++) {
        FILE *reply = send_request(path, &line);
        status = show_reply(reply, retries < RETRIES_MAX);
        fclose(reply);
    }
    buffer_free(&line);
    if (status == NO_ANSWER)
        errx(EXIT_FAILURE, "lulld went away without an answer");
    if (fflush(stdout) != 0)
        err(EXIT_FAILURE, "cannot write the report");
    return status;
}
