#include "protocol/syslog.h"

#include <sys/param.h>

enum { COUNT_DIGITS_MAX = 9, TRAILER_BYTES_MAX = 2, UTF8_CONTINUATIONS_MAX = 3 };

static bool is_trailer(char byte)
{
    return byte == '\n' || byte == '\0';
}

/* Returns `end` if there is none. */
static size_t find_trailer(struct bytes input, size_t from, size_t end)
{
    while (from < end && !is_trailer(input.data[from]))
        from++;
    return from;
}

static struct bytes without_trailer(struct bytes message)
{
    if (message.size > 0 && is_trailer(message.data[message.size - 1]))
        message.size -= message.size > 1 && message.data[message.size - 2] == '\r' ? 2 : 1;
    return message;
}

static bool is_utf8_continuation(char byte)
{
    return ((unsigned char)byte & 0xc0) == 0x80;
}

/* Cuts it to the limit, and not inside a character. */
static enum frame_result fit(struct frame *frame, size_t limit)
{
    if (frame->message.size <= limit)
        return frame->message.size > 0 ? FRAME_COMPLETE : FRAME_SKIPPED;
    size_t size = limit;
    while (size > 1 && limit - size < UTF8_CONTINUATIONS_MAX &&
           is_utf8_continuation(frame->message.data[size]))
        size--;
    frame->message.size = size;
    return FRAME_TRUNCATED;
}

static enum frame_result skip_rest(struct bytes input, struct lull_scan *scan, struct frame *frame)
{
    size_t size = MIN(scan->state, input.size);
    if (scan->state != SYSLOG_SKIPS_TO_TRAILER) {
        scan->state -= size;
    } else if ((size = find_trailer(input, 0, input.size)) < input.size) {
        scan->state = 0;
        size++;
    }
    *frame = (struct frame){.size = size};
    return FRAME_SKIPPED;
}

/* Returns the size of the count and its space, 0 if there is none, or -1 if it cannot tell yet. */
static int read_count(struct bytes input, size_t *count)
{
    size_t digits = 0;
    for (*count = 0; digits < MIN(input.size, COUNT_DIGITS_MAX); digits++) {
        if (input.data[digits] < (digits == 0 ? '1' : '0') || input.data[digits] > '9')
            break;
        *count = *count * 10 + (size_t)(input.data[digits] - '0');
    }
    if (digits == 0 || (digits < input.size && input.data[digits] != ' '))
        return 0;
    if (digits + 1 < input.size && input.data[digits + 1] != '<')
        return 0;
    if (digits + 2 >= input.size)
        return -1;
    return input.data[digits + 2] >= '0' && input.data[digits + 2] <= '9' ? (int)digits + 1 : 0;
}

/* Some senders count a trailer too. */
static enum frame_result next_counted(struct bytes input, bool ended, size_t limit, size_t prefix,
                                      size_t count, struct lull_scan *scan, struct frame *frame)
{
    size_t wanted = MIN(count, limit + TRAILER_BYTES_MAX);
    struct bytes message = {input.data + prefix, MIN(wanted, input.size - prefix)};
    if (message.size < wanted && !ended)
        return FRAME_INCOMPLETE;
    scan->state = count - message.size;
    *frame =
        (struct frame){scan->state ? message : without_trailer(message), prefix + message.size};
    enum frame_result result = fit(frame, limit);
    return scan->state ? FRAME_TRUNCATED : result;
}

static enum frame_result next_uncounted(struct bytes input, bool ended, size_t limit,
                                        struct lull_scan *scan, struct frame *frame)
{
    size_t most = limit + TRAILER_BYTES_MAX, end = MIN(input.size, most);
    size_t size = find_trailer(input, MIN(scan->offset, end), end);
    scan->offset = size;
    if (size < end)
        size++;
    else if (size == most)
        scan->state = SYSLOG_SKIPS_TO_TRAILER;
    else if (!ended)
        return FRAME_INCOMPLETE;
    scan->offset = 0;
    *frame = (struct frame){without_trailer((struct bytes){input.data, size}), size};
    return fit(frame, limit);
}

enum frame_result syslog_next(const struct framing *framing, struct bytes input, bool ended,
                              struct lull_scan *scan, struct frame *frame)
{
    size_t count, limit = (size_t)framing->max_message_bytes;
    if (input.size == 0)
        return FRAME_INCOMPLETE;
    if (scan->state > 0)
        return skip_rest(input, scan, frame);
    int prefix = read_count(input, &count);
    if (prefix > 0)
        return next_counted(input, ended, limit, (size_t)prefix, count, scan, frame);
    if (prefix < 0 && !ended)
        return FRAME_INCOMPLETE;
    return next_uncounted(input, ended, limit, scan, frame);
}
