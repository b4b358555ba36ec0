/* The framers: examples, and properties that hold however a stream is split. */
#include "unit.h"

#include <sys/mman.h>
#include <sys/param.h>

#include "protocol/framing.h"

enum { LIMIT = 300, SEEDS = 200 };
enum { LINE, OCTETS, BYTE_1, BIG_2, LITTLE_2, BIG_4, LITTLE_4, FRAMERS };

static struct framing framer(size_t kind)
{
    static const int64_t prefix_bytes[FRAMERS] = {0, 0, 1, 2, 2, 4, 4};
    return (struct framing){.type = kind == LINE     ? FRAMING_LINE
                                    : kind == OCTETS ? FRAMING_OCTET_COUNT
                                                     : FRAMING_LENGTH,
                            .length_bytes = prefix_bytes[kind],
                            .byte_order = kind == LITTLE_2 || kind == LITTLE_4 ? BYTE_ORDER_LITTLE
                                                                               : BYTE_ORDER_BIG,
                            .max_message_bytes = LIMIT};
}

static enum frame_result result_of(size_t kind, int64_t limit, struct bytes input)
{
    struct framing config = framer(kind);
    config.max_message_bytes = limit;
    return framing_next(&config, input, &(size_t){0}, &(struct frame){0});
}

static int wrap(const struct framing *config, struct bytes message, struct buffer *stream)
{
    struct envelope envelope;
    int result = framing_envelope(config, message, &envelope);
    if (result == 0) {
        buffer_append(stream, envelope.prefix, envelope.prefix_size);
        buffer_append(stream, message.data, message.size);
        buffer_append(stream, envelope.suffix.data, envelope.suffix.size);
    }
    return result;
}

/*
 * Feeds `stream` in random pieces of up to `piece_max` bytes, as a channel does. Records each
 * message in `found`, and returns the last result.
 */
static enum frame_result unwrap(const struct framing *config, struct bytes stream, size_t piece_max,
                                struct buffer *found)
{
    struct buffer input = {0};
    struct frame frame;
    enum frame_result result = FRAME_INCOMPLETE;
    for (size_t fed = 0, scanned = 0; fed < stream.size && result == FRAME_INCOMPLETE;) {
        size_t size = 1 + random_below(piece_max);
        size = MIN(size, stream.size - fed);
        buffer_append(&input, stream.data + fed, size);
        fed += size;
        while ((result = framing_next(config, record_of(&input).rest, &scanned, &frame)) ==
               FRAME_COMPLETE) {
            record_put_bytes(found, frame.message.data, frame.message.size);
            buffer_consume(&input, frame.size);
        }
    }
    buffer_free(&input);
    return result;
}

static void expect_same(struct buffer *found, struct buffer *expected, unsigned seed)
{
    if (buffer_size(found) != buffer_size(expected) ||
        memcmp(buffer_data(found), buffer_data(expected), buffer_size(found)) != 0)
        fail_msg("the messages differ with seed %u", seed);
    buffer_free(found);
    buffer_free(expected);
}

/* Mostly the bytes that mean something to a framer. */
static struct bytes random_bytes(char *room, size_t size, struct bytes alphabet)
{
    for (size_t i = 0; i < size; i++)
        room[i] = alphabet.data[random_below(alphabet.size)];
    return (struct bytes){room, size};
}

TEST(each_framing_has_its_documented_form)
{
    const struct bytes forms[FRAMERS] = {BYTES("hi\n"),      BYTES("2 hi"),   BYTES("\2hi"),
                                         BYTES("\0\2hi"),    BYTES("\2\0hi"), BYTES("\0\0\0\2hi"),
                                         BYTES("\2\0\0\0hi")};
    for (size_t kind = 0; kind < FRAMERS; kind++) {
        struct framing config = framer(kind);
        struct buffer stream = {0};
        assert_int_equal(wrap(&config, BYTES("hi"), &stream), 0);
        assert_bytes_equal(record_of(&stream).rest, forms[kind]);
        buffer_free(&stream);
    }
}

TEST(a_line_loses_one_carriage_return)
{
    struct framing config = framer(LINE);
    struct buffer found = {0}, expected = {0};
    unwrap(&config, BYTES("a\r\n\r\n\nb\rc\r\r\nrest"), 1, &found);
    const char *const lines[] = {"a", "", "", "b\rc\r"};
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        record_put_text(&expected, lines[i]);
    expect_same(&found, &expected, 0);
}

TEST(the_limit_is_exact_and_known_early)
{
    assert_int_equal(result_of(LINE, 3, BYTES("abc\r\n")), FRAME_COMPLETE);
    assert_int_equal(result_of(LINE, 3, BYTES("abc\r")), FRAME_INCOMPLETE);
    assert_int_equal(result_of(LINE, 3, BYTES("abcd")), FRAME_TOO_LONG);
    assert_int_equal(result_of(LINE, 3, BYTES("abc\r\r")), FRAME_TOO_LONG);
    assert_int_equal(result_of(BYTE_1, 3, BYTES("\3")), FRAME_INCOMPLETE);
    assert_int_equal(result_of(BYTE_1, 3, BYTES("\4")), FRAME_TOO_LONG);
    assert_int_equal(result_of(BIG_4, 1 << 30, BYTES("\xff\xff\xff\xff")), FRAME_TOO_LONG);
    assert_int_equal(result_of(OCTETS, 10, BYTES("10")), FRAME_INCOMPLETE);
    assert_int_equal(result_of(OCTETS, 10, BYTES("11")), FRAME_TOO_LONG);
    assert_int_equal(result_of(OCTETS, 1 << 30, BYTES("18446744073709551617 x")), FRAME_TOO_LONG);
}

TEST(an_octet_count_is_digits_and_a_space)
{
    const char *const examples[] = {"0 ", "01 a", " 1 a", "-1 a", "1\na", "1a", "<13>hi\n"};
    for (size_t i = 0; i < COUNT_OF(examples); i++)
        assert_int_equal(result_of(OCTETS, LIMIT, bytes_of(examples[i])), FRAME_MALFORMED);
}

static int envelope_result(size_t kind, struct bytes message)
{
    struct framing config = framer(kind);
    return framing_envelope(&config, message, &(struct envelope){0});
}

TEST(a_message_that_the_framing_cannot_carry_is_refused)
{
    assert_int_equal(envelope_result(LINE, BYTES("a\nb")), -EMSGSIZE);
    assert_int_equal(envelope_result(OCTETS, BYTES("")), -EMSGSIZE);
    assert_int_equal(envelope_result(BYTE_1, (struct bytes){"", 255}), 0);
    assert_int_equal(envelope_result(BYTE_1, (struct bytes){"", 256}), -EMSGSIZE);
    assert_int_equal(envelope_result(LITTLE_2, (struct bytes){"", 65536}), -EMSGSIZE);
}

TEST(messages_survive_any_split)
{
    for (unsigned seed = 0; seed < SEEDS * FRAMERS; seed++) {
        struct framing config = framer(seed % FRAMERS);
        struct buffer stream = {0}, sent = {0}, found = {0};
        srandom(seed);
        for (int i = 0; i < 20; i++) {
            char room[LIMIT];
            size_t size = random_below(2) ? random_below(4) : LIMIT - random_below(100);
            struct bytes alphabet = random_below(2) ? BYTES("\r 01\0\xff") : BYTES("\n\r 9x");
            struct bytes message = random_bytes(room, size, alphabet);
            if (wrap(&config, message, &stream) == 0)
                record_put_bytes(&sent, message.data, message.size);
        }
        size_t piece_max = (size_t)1 << random_below(12);
        assert_int_equal(unwrap(&config, record_of(&stream).rest, piece_max, &found),
                         FRAME_INCOMPLETE);
        expect_same(&found, &sent, seed);
        buffer_free(&stream);
    }
}

TEST(noise_means_the_same_however_it_is_split)
{
    for (unsigned seed = 0; seed < SEEDS * FRAMERS; seed++) {
        struct framing config = framer(seed % FRAMERS);
        struct buffer whole = {0}, split = {0};
        char room[200];
        srandom(seed);
        config.max_message_bytes = 1 + (int64_t)random_below(20);
        struct bytes alphabet = config.type == FRAMING_LENGTH ? BYTES("\0\0\0\0\0\0\1\3")
                                : config.type == FRAMING_LINE ? BYTES("\n\r\rab")
                                                              : BYTES("1112   0");
        struct bytes noise = random_bytes(room, sizeof room, alphabet);
        if (unwrap(&config, noise, SIZE_MAX, &whole) != unwrap(&config, noise, 3, &split))
            fail_msg("the verdicts differ with seed %u", seed);
        expect_same(&split, &whole, seed);
    }
}

/*
 * Shows linear cost without a stopwatch: a long message arrives byte by byte, and each page that
 * has been passed is made unreadable, but for the first, which holds the prefix.
 */
TEST(no_framer_goes_back_over_the_body)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), size = 64 * page;
    const size_t kinds[] = {LINE, OCTETS, BIG_4};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct framing config = framer(kinds[i]);
        struct envelope envelope;
        struct frame frame;
        char *input = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        config.max_message_bytes = (int64_t)size;
        framing_envelope(&config, (struct bytes){memset(input, 'x', size), size}, &envelope);
        memcpy(input, envelope.prefix, envelope.prefix_size);

        for (size_t arrived = 1, scanned = 0; arrived <= size; arrived++) {
            if (arrived % page == 0 && arrived >= 3 * page)
                assert_int_equal(mprotect(input + arrived - 2 * page, page, PROT_NONE), 0);
            assert_int_equal(
                framing_next(&config, (struct bytes){input, arrived}, &scanned, &frame),
                FRAME_INCOMPLETE);
        }
        munmap(input, size);
    }
}

TEST_MAIN(cmocka_unit_test(each_framing_has_its_documented_form),
          cmocka_unit_test(a_line_loses_one_carriage_return),
          cmocka_unit_test(the_limit_is_exact_and_known_early),
          cmocka_unit_test(an_octet_count_is_digits_and_a_space),
          cmocka_unit_test(a_message_that_the_framing_cannot_carry_is_refused),
          cmocka_unit_test(messages_survive_any_split),
          cmocka_unit_test(noise_means_the_same_however_it_is_split),
          cmocka_unit_test(no_framer_goes_back_over_the_body))
