/*
 * The record layer delivers exactly the data that was sealed, and nothing that was not. An input is
 * a suite and then records: each a damage, a type, a size of padding, a size, and that many bytes.
 */
#include <sys/param.h>

#include "../unit/tls_peer.h"
#include "fuzz.h"

enum { INTACT, ALTERED, SKIPPED, UNSEALED, DAMAGES };

static struct tls_ciphers ciphers;
static uint8_t wire[2 * TLS_RECORD_MAX];

/* From memory of just that size, so that reading past it is noticed. */
static bool open_and_check(struct tls_records *records, size_t size, bool is_intact,
                           struct bytes data)
{
    uint8_t *copy = malloc(MAX(size, 1));
    memcpy(copy, wire, size);
    struct tls_opened opened = tls_open(records, &ciphers, copy, size);
    if (is_intact)
        assert(opened.result != TLS_INCOMPLETE && opened.alert != TLS_BAD_RECORD_MAC);
    else
        assert(opened.result == TLS_INCOMPLETE || opened.result == TLS_BAD);
    if (opened.result == TLS_DATA)
        assert(opened.record_bytes == size && bytes_equal(opened.data, data));
    else
        assert(opened.data.size == 0);
    free(copy);
    return opened.result == TLS_DATA;
}

static bool receive(struct tls_records *records, struct bytes *input)
{
    size_t damage = take_byte(input);
    uint8_t type = take_byte(input);
    size_t padding_bytes = take_byte(input), size = take_byte(input);
    struct bytes data = {input->data, MIN(size, input->size)};
    *input = (struct bytes){input->data + data.size, input->size - data.size};

    struct tls_records expected = *records;
    expected.read.sequence += damage % DAMAGES == SKIPPED;
    size = peer_seal(&expected, type, data, padding_bytes * padding_bytes / 3, wire);
    if (damage % DAMAGES == ALTERED)
        wire[damage / DAMAGES % size] ^= (uint8_t)(padding_bytes | 1);
    if (damage % DAMAGES == UNSEALED) {
        size = data.size;
        memcpy(wire, data.data, size);
    }
    while (records->version == TLS_1_3 && type == 0 && data.size > 0) /* That was padding too. */
        type = (uint8_t)data.data[--data.size];
    return open_and_check(records, size, damage % DAMAGES == INTACT,
                          type == DATA ? data : BYTES(""));
}

static void check(struct bytes input)
{
    unsigned choice = take_byte(&input);
    struct tls_records records = records_of_suite(choice % SUITES), client = other_end_of(&records);
    size_t overhead_bytes = tls_overhead_bytes(&records);
    while (input.size > 0 && receive(&records, &input)) {
        if (choice > 127)
            continue;
        if (tls_needs_key_update(&records))
            assert(tls_seal_key_update(&records, &ciphers, wire) &&
                   open_and_check(&client, TLS_KEY_UPDATE_BYTES + overhead_bytes, true, BYTES("")));
        assert(tls_seal_data(&records, &ciphers, BYTES("reply"), wire) &&
               open_and_check(&client, strlen("reply") + overhead_bytes, true, BYTES("reply")));
    }
}
