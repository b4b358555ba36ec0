/* The TLS record layer: the examples of RFC 8448, what it refuses, and the limits of a key. */
#include "tls_peer.h"
#include "unit.h"

#define KEY_UPDATE "\x18\0\0\1\0"
#define KEY_UPDATE_REQUEST "\x18\0\0\1\1"

enum { SUITE_1_3 = 0, SUITE_1_2 = TLS_CIPHERS };

static struct tls_records records;
static struct tls_ciphers ciphers;
static uint8_t wire[2 * TLS_RECORD_MAX];
static const char zeroes[TLS_PLAINTEXT_MAX + 1];

static void start(unsigned suite)
{
    records = records_of_suite(suite);
}

static struct tls_opened open_wire(size_t size)
{
    return tls_open(&records, &ciphers, wire, size);
}

static struct tls_opened receive(uint8_t type, struct bytes data)
{
    return open_wire(peer_seal(&records, type, data, 0, wire));
}

static void assert_delivers(struct tls_opened opened, struct bytes data)
{
    assert_int_equal(opened.result, TLS_DATA);
    assert_bytes_equal(opened.data, data);
}

static void assert_refused(struct tls_opened opened, enum tls_alert alert)
{
    assert_int_equal(opened.result, TLS_BAD);
    assert_int_equal(opened.alert, alert);
    assert_int_equal(opened.data.size, 0);
}

/* ---- RFC 8448 section 3. Every value in hex is the RFC's. ---- */

static size_t from_hex(const char *hex, uint8_t *out)
{
    size_t size;
    assert_true(OPENSSL_hexstr2buf_ex(out, strlen(hex) / 2, &size, hex, '\0'));
    return size;
}

static void assert_hex(const uint8_t *found, const char *hex)
{
    uint8_t expected[128];
    assert_memory_equal(found, expected, from_hex(hex, expected));
}

TEST(the_records_of_rfc_8448_are_opened_and_sealed)
{
    char payload[50];
    for (size_t i = 0; i < sizeof payload; i++)
        payload[i] = (char)i;
    struct bytes data = {payload, sizeof payload};
    start(SUITE_1_3);
    from_hex("9e40646ce79a7f9dc05af8889bce6552875afa0b06df0087f792ebb7c17504a5",
             records.read.secret);
    from_hex("a11af9f05531f856ad47116b45a950328204b4f44bfb6b3a4b4f1f3fcb631643",
             records.write.secret);
    assert_true(tls_derive_1_3(&records));
    assert_hex(records.read.iv, "5b78923dee08579033e523d9");
    assert_hex(records.write.iv, "cf782b88dd83549aadf1e984");

    size_t size =
        from_hex("1703030043a23f7054b62c94d0affafe8228ba55cbefacea42f914aa66bcab3f2b9819a8"
                 "a5b46b395bd54a9a20441e2b62974e1f5a6292a2977014bd1e3deae63aeebb21694915e4",
                 wire);
    assert_delivers(open_wire(size), data);
    size = from_hex("1703030013c9872760655666b74d7ff1153efd6db6d0b0e3", wire);
    assert_int_equal(open_wire(size).result, TLS_CLOSED);

    records.write.sequence = 1; /* After the ticket. */
    assert_true(tls_seal_data(&records, &ciphers, data, wire));
    assert_hex(wire, "17030300432e937e11ef4ac740e538ad36005fc4a46932fc3225d05f82aa1b36e30efaf9"
                     "7d90e6dffc602dcb501a59a8fcc49c4bf2e5f0a21c0047c2abf332540dd032e167c2955d");
    assert_true(tls_seal_alert(&records, &ciphers, TLS_CLOSE_NOTIFY, wire));
    assert_hex(wire, "1703030013b58fd67166ebf599d24720cfbe7efa7a8864a9");
}

/* ---- Refusals ---- */

TEST(a_record_with_any_bit_altered_is_refused)
{
    for (unsigned suite = 0; suite < SUITES; suite++) {
        start(suite);
        for (size_t bit = 0; bit < 8 * (tls_overhead_bytes(&records) + 2); bit++) {
            start(suite);
            peer_seal(&records, DATA, BYTES("hi"), 0, wire);
            wire[bit / 8] ^= (uint8_t)(1 << bit % 8);
            bool is_1_2 = records.version == TLS_1_2;
            enum tls_alert alert = TLS_BAD_RECORD_MAC;
            if (wire[0] != DATA && !(is_1_2 && (wire[0] == ALERT || wire[0] == HANDSHAKE)))
                alert = TLS_UNEXPECTED_MESSAGE;
            else if (is_1_2 && (wire[1] != 3 || wire[2] != 3))
                alert = TLS_PROTOCOL_VERSION;
            else if (wire[3] >= 0x40)
                alert = TLS_RECORD_OVERFLOW;
            assert_refused(open_wire(sizeof wire), alert);
        }
    }
}

TEST(a_replayed_or_reordered_record_is_refused)
{
    for (unsigned suite = 0; suite < SUITES; suite++) {
        start(suite);
        struct tls_records before = records;
        assert_delivers(receive(DATA, BYTES("one")), BYTES("one"));
        assert_refused(open_wire(peer_seal(&before, DATA, BYTES("one"), 0, wire)),
                       TLS_BAD_RECORD_MAC);
        start(suite);
        before.read.sequence++;
        assert_refused(open_wire(peer_seal(&before, DATA, BYTES("two"), 0, wire)),
                       TLS_BAD_RECORD_MAC);
    }
}

TEST(part_of_a_record_changes_nothing)
{
    for (unsigned suite = 0; suite < SUITES; suite++) {
        start(suite);
        size_t size = peer_seal(&records, DATA, BYTES("whole"), 0, wire);
        for (size_t part = 0; part < size; part++)
            assert_int_equal(open_wire(part).result, TLS_INCOMPLETE);
        assert_delivers(open_wire(size), BYTES("whole"));
    }
}

TEST(a_record_that_is_too_long_or_too_short_is_refused)
{
    for (unsigned suite = 0; suite < SUITES; suite++) {
        start(suite);
        struct bytes full = {zeroes, TLS_PLAINTEXT_MAX};
        assert_delivers(receive(DATA, full), full);
        assert_refused(receive(DATA, (struct bytes){zeroes, sizeof zeroes}), TLS_RECORD_OVERFLOW);
        for (size_t size = TLS_HEADER_BYTES; size < tls_overhead_bytes(&records); size++) {
            peer_seal(&records, DATA, BYTES(""), 0, wire);
            wire[4] = (uint8_t)(size - TLS_HEADER_BYTES);
            assert_refused(open_wire(size), TLS_BAD_RECORD_MAC);
        }
    }
}

TEST(padding_is_dropped_but_counts_towards_the_limit_and_needs_a_type)
{
    start(SUITE_1_3);
    size_t most = TLS_PLAINTEXT_MAX - 2;
    assert_delivers(open_wire(peer_seal(&records, DATA, BYTES("a\0"), most, wire)), BYTES("a\0"));
    assert_refused(open_wire(peer_seal(&records, DATA, BYTES("a\0"), most + 1, wire)),
                   TLS_RECORD_OVERFLOW);
    assert_refused(open_wire(peer_seal(&records, 0, BYTES(""), 9, wire)), TLS_UNEXPECTED_MESSAGE);
}

TEST(a_record_of_any_other_type_is_refused)
{
    for (unsigned suite = 0; suite < SUITES; suite++) {
        start(suite);
        for (unsigned type = 1; type <= UINT8_MAX; type++)
            if (type < ALERT || type > DATA)
                assert_refused(receive((uint8_t)type, BYTES("\1")), TLS_UNEXPECTED_MESSAGE);
    }
    start(SUITE_1_2);
    assert_refused(receive(HANDSHAKE, BYTES("\1\0\0\0")), TLS_NO_RENEGOTIATION);
}

TEST(alerts_close_or_abort_or_are_passed_over)
{
    for (unsigned suite = 0; suite < SUITES; suite++) {
        start(suite);
        assert_delivers(receive(ALERT, BYTES("\1\x5a")), BYTES(""));
        assert_int_equal(receive(ALERT, BYTES("\1\0")).result, TLS_CLOSED);
        assert_int_equal(receive(ALERT, BYTES("\2\x28")).result, TLS_ABORTED);
        assert_int_equal(receive(ALERT, BYTES("\1\x28")).result,
                         records.version == TLS_1_3 ? TLS_ABORTED : TLS_DATA);
        assert_refused(receive(ALERT, BYTES("")), TLS_UNEXPECTED_MESSAGE);
        assert_refused(receive(ALERT, BYTES("\1")), TLS_DECODE_ERROR);
        assert_refused(receive(ALERT, BYTES("\1\0\1\0")), TLS_DECODE_ERROR);
    }
}

TEST(too_many_records_in_a_row_without_data_are_refused)
{
    for (unsigned suite = 0; suite < SUITES; suite++) {
        start(suite);
        for (int round = 0; round < 2; round++) {
            assert_delivers(receive(DATA, BYTES("x")), BYTES("x"));
            for (int i = 0; i < TLS_RECORDS_WITHOUT_DATA_MAX; i++)
                assert_delivers(i % 2 ? receive(DATA, BYTES("")) : receive(ALERT, BYTES("\1\x5a")),
                                BYTES(""));
        }
        assert_refused(receive(DATA, BYTES("")), TLS_UNEXPECTED_MESSAGE);
    }
    start(SUITE_1_3);
    for (int i = 0; i < TLS_RECORDS_WITHOUT_DATA_MAX; i++)
        assert_delivers(receive(HANDSHAKE, BYTES(KEY_UPDATE)), BYTES(""));
    assert_refused(receive(HANDSHAKE, BYTES(KEY_UPDATE)), TLS_UNEXPECTED_MESSAGE);
}

/* ---- Changing keys ---- */

TEST(a_key_update_may_be_split_anywhere)
{
    const char *message = KEY_UPDATE_REQUEST;
    start(SUITE_1_3);
    assert_delivers(receive(HANDSHAKE, BYTES(KEY_UPDATE)), BYTES(""));
    assert_false(tls_needs_key_update(&records));
    struct tls_keys next = records.read;
    for (size_t at = 1; at < TLS_KEY_UPDATE_BYTES; at++) {
        start(SUITE_1_3);
        assert_delivers(receive(HANDSHAKE, (struct bytes){message, at}), BYTES(""));
        assert_delivers(receive(HANDSHAKE, (struct bytes){message + at, TLS_KEY_UPDATE_BYTES - at}),
                        BYTES(""));
        assert_memory_equal(records.read.key, next.key, sizeof next.key);
        assert_int_equal(records.read.sequence, 0);
        assert_true(tls_needs_key_update(&records));
    }
}

TEST(a_malformed_or_interleaved_key_update_is_refused)
{
    const struct {
        struct bytes message;
        enum tls_alert alert;
    } cases[] = {{BYTES(""), TLS_UNEXPECTED_MESSAGE},
                 {BYTES("\4\0\0\1\0"), TLS_UNEXPECTED_MESSAGE},
                 {BYTES("\x18\0\0\0"), TLS_DECODE_ERROR},
                 {BYTES("\x18\0\0\2\0\0"), TLS_DECODE_ERROR},
                 {BYTES("\x18\0\0\1\2"), TLS_ILLEGAL_PARAMETER},
                 {BYTES(KEY_UPDATE KEY_UPDATE), TLS_UNEXPECTED_MESSAGE}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        start(SUITE_1_3);
        assert_refused(receive(HANDSHAKE, cases[i].message), cases[i].alert);
    }
    start(SUITE_1_3);
    assert_delivers(receive(HANDSHAKE, BYTES("\x18\0")), BYTES(""));
    assert_refused(receive(DATA, BYTES("x")), TLS_UNEXPECTED_MESSAGE);
    assert_refused(receive(ALERT, BYTES("\1\0")), TLS_UNEXPECTED_MESSAGE);
}

TEST(the_last_of_a_keys_2_to_the_24_records_is_a_key_update)
{
    start(SUITE_1_3);
    records.write.sequence = (1 << 24) - 2;
    struct tls_records client = other_end_of(&records);
    for (int key = 0; key < 2; key++) {
        assert_false(tls_needs_key_update(&records));
        assert_true(tls_seal_data(&records, &ciphers, BYTES("x"), wire));
        assert_delivers(tls_open(&client, &ciphers, wire, sizeof wire), BYTES("x"));
        assert_int_equal(tls_needs_key_update(&records), key == 0);
        assert_true(tls_seal_key_update(&records, &ciphers, wire));
        assert_delivers(tls_open(&client, &ciphers, wire, sizeof wire), BYTES(""));
        assert_int_equal(records.write.sequence, 0);
    }
}

TEST(gcm_in_tls_1_2_warns_of_its_limit_and_then_seals_only_alerts)
{
    for (unsigned suite = 0; suite < SUITES; suite++) {
        start(suite);
        bool is_limited = records.version == TLS_1_2 && records.cipher != TLS_CHACHA20_POLY1305;
        records.key_usage_bytes = (UINT64_C(1) << 38) - 1;
        assert_false(tls_is_near_key_limit(&records));
        assert_true(tls_seal_data(&records, &ciphers, BYTES("x"), wire));
        assert_int_equal(tls_is_near_key_limit(&records), is_limited);
        records.key_usage_bytes = (UINT64_C(1) << 38) / 100 * 141;
        assert_int_equal(tls_seal_data(&records, &ciphers, BYTES("x"), wire), !is_limited);
        assert_true(tls_seal_alert(&records, &ciphers, TLS_CLOSE_NOTIFY, wire));
    }
}

TEST(a_sequence_number_never_wraps)
{
    for (unsigned suite = 0; suite < SUITES; suite++) {
        start(suite);
        records.read.sequence = records.write.sequence = UINT64_MAX;
        assert_false(tls_seal_data(&records, &ciphers, BYTES("x"), wire));
        assert_false(tls_seal_alert(&records, &ciphers, TLS_CLOSE_NOTIFY, wire));
        assert_refused(receive(DATA, BYTES("x")), TLS_INTERNAL_ERROR);
    }
}

TEST_MAIN(cmocka_unit_test(the_records_of_rfc_8448_are_opened_and_sealed),
          cmocka_unit_test(a_record_with_any_bit_altered_is_refused),
          cmocka_unit_test(a_replayed_or_reordered_record_is_refused),
          cmocka_unit_test(part_of_a_record_changes_nothing),
          cmocka_unit_test(a_record_that_is_too_long_or_too_short_is_refused),
          cmocka_unit_test(padding_is_dropped_but_counts_towards_the_limit_and_needs_a_type),
          cmocka_unit_test(a_record_of_any_other_type_is_refused),
          cmocka_unit_test(alerts_close_or_abort_or_are_passed_over),
          cmocka_unit_test(too_many_records_in_a_row_without_data_are_refused),
          cmocka_unit_test(a_key_update_may_be_split_anywhere),
          cmocka_unit_test(a_malformed_or_interleaved_key_update_is_refused),
          cmocka_unit_test(the_last_of_a_keys_2_to_the_24_records_is_a_key_update),
          cmocka_unit_test(gcm_in_tls_1_2_warns_of_its_limit_and_then_seals_only_alerts),
          cmocka_unit_test(a_sequence_number_never_wraps))
