/*
 * Each reader of the process state takes just what its format allows, acts on what that says, and
 * leaks no descriptor. The first byte picks the reader.
 */
#include "handover/process_state.h"

#include <fcntl.h>
#include <unistd.h>

#include "builtin/handlers.h"
#include "fields.h"
#include "service/saved.h"
#include "service/service_start.h"
#include "service/stats.h"

enum { LISTENER_ID = 7 };

static bool is(struct bytes bytes, const char *text)
{
    return bytes_equal(bytes, (struct bytes){text, strlen(text)});
}

/* ---- What the readers act on ---- */

/* The default config's, which is named "echo". */
static struct service *the_service(void)
{
    static struct service *service;
    static struct config *config;
    if (!service) {
        int result = config_load(NULL, NULL, &all_handlers, &(struct buffer){0}, &config);
        assert(result == 0);
        result = service_start(config->services[0], &service);
        assert(result == 0);
        service_commit(service, config->services[0]);
    }
    return service;
}

static int copy_of_listener(void)
{
    static int fd = -1;
    if (fd < 0) {
        struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        assert(fd >= 0);
        bool listens = bind(fd, (void *)&address, sizeof address) == 0 && listen(fd, 1) == 0;
        assert(listens);
    }
    return fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

/* ---- The readers ---- */

static void check_listeners(struct bytes input, const struct buffer *records)
{
    size_t count = 0;
    uint64_t activated;
    bool valid = true;
    for (struct bytes each, name; valid && take_next(&input, TAG_LISTENER, &each); count++)
        valid = find_number(each, TAG_ACTIVATED, 1, &activated) &&
                find_text(each, TAG_NAME, SERVICE_NAME_SIZE, &name);

    /* With too few descriptors, the right number, and too many. */
    for (size_t given = count ? count - 1 : 0; given <= MIN(count + 1, BATCH_FDS_MAX); given++) {
        struct batch batch = {.fd_count = given};
        struct list inherited = LIST_INIT(inherited);
        buffer_append(&batch.records, buffer_data(records), buffer_size(records));
        for (size_t i = 0; i < given; i++)
            batch.fds[i] = copy_of_listener();
        struct batch sent = batch;

        int result = process_state_get_listeners(&batch, &inherited);
        if (given >= count)
            assert(result == (valid && input.size == 0 && given == count ? 0 : -EBADMSG));
        else
            assert(result == -EBADMSG);
        assert(result < 0 || list_is_empty(&inherited) == (given == 0));
        listeners_free(&inherited);
        batch_discard(&batch);
        for (size_t i = 0; i < given; i++)
            assert(fcntl(sent.fds[i], F_GETFD) < 0);
    }
}

static void check_services(struct bytes input, const struct buffer *records)
{
    uint64_t sender, drained = 0;
    bool valid = find_number(input, TAG_PID, INT32_MAX, &sender), named = false;
    for (struct bytes each, name, handler; valid && take_next(&input, TAG_SERVICE, &each);) {
        valid = find_text(each, TAG_SERVICE_NAME, SERVICE_NAME_SIZE, &name) &&
                find_number(each, TAG_SERVICE_DRAINED, 1, &drained) &&
                find_bytes(each, TAG_SERVICE_HANDLER, &handler);
        named |= valid && is(name, "echo") && drained;
    }
    valid &= input.size == 0;

    pid_t pid = -1;
    struct buffer saved = {0};
    int result = process_state_get(records, &pid, &saved);
    assert(result == (valid ? 0 : -EBADMSG) && pid == (valid ? (pid_t)sender : -1));
    assert(saved_service_is_drained(&saved, "echo") == (valid && named));
    buffer_free(&saved);
}

static void check_offer(struct bytes input, const struct buffer *records)
{
    struct service *service = the_service();
    struct bytes ids, tags;
    bool kept = false, movable = false;
    bool valid = find_bytes(input, TAG_KEPT_LISTENERS, &ids) &&
                 find_bytes(input, TAG_KNOWN_TAGS, &tags) && tags.size % sizeof(uint64_t) == 0;
    for (uint64_t id; take_number(&ids, &id);)
        kept |= id == LISTENER_ID;
    for (struct bytes each, name, theirs; valid && take_next(&input, TAG_OFFERED_SERVICE, &each);) {
        valid = find_text(each, TAG_NAME, SERVICE_NAME_SIZE, &name) &&
                find_text(each, TAG_OFFERED_SIGNATURE, SERVICE_SIGNATURE_SIZE, &theirs) &&
                find_number(each, TAG_OFFERED_STATE, 1, &(uint64_t){0});
        if (valid && is(name, "echo"))
            movable = is(theirs, "echo 0 0 0");
    }
    valid &= ids.size == 0 && input.size == 0;

    struct list listeners = LIST_INIT(listeners);
    listeners_add(&listeners, copy_of_listener(), NULL);
    listener_of(listeners.next)->id = LISTENER_ID;
    int result = process_state_get_offer(records, &listeners);
    assert(result == (valid ? 0 : -EBADMSG));
    assert(!valid || (service->movable == movable && list_is_empty(&listeners) == !kept));
    listeners_free(&listeners);
}

static void check_counts(struct bytes input, const struct buffer *records)
{
    struct totals expected = stats_of_name(the_service()->name);
    bool valid = true;
    for (struct bytes each, name; valid && take_next(&input, TAG_COUNTS, &each);) {
        struct totals sum = expected;
        uint64_t value;
        valid = find_text(each, TAG_NAME, SERVICE_NAME_SIZE, &name);
        for (size_t i = 0; valid && i < COUNTERS; i++)
            if ((valid = find_number(each, TAG_FIRST_COUNTER + i, UINT64_MAX, &value)))
                sum.values[i] += value;
        if (valid && is(name, "echo"))
            expected = sum;
    }
    valid &= input.size == 0;

    int result = process_state_get_counts(records);
    struct totals totals = stats_of_name(the_service()->name);
    assert(result == (valid ? 0 : -EBADMSG) && memcmp(&totals, &expected, sizeof totals) == 0);
}

static void check(struct bytes input)
{
    static void (*const checks[])(struct bytes, const struct buffer *) = {
        check_listeners, check_services, check_offer, check_counts};
    size_t choice = take_byte(&input) % COUNT_OF(checks);
    struct buffer records = {0};
    buffer_append(&records, input.data, input.size);
    checks[choice](input, &records);
    buffer_free(&records);
}
