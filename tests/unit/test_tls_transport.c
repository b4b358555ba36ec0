/* The handshake, the record layer and the transport, against OpenSSL's client on a socket pair. */
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "fake_clock.h"
#include "tls_peer.h"

#include "base/socket.h"
#include "io/stream.h"
#include "io/tcp.h"
#include "io/tls.h"
#include "tls/library.h"
#include "tls/server.h"

static struct reactor reactor;
static struct job job;
static struct tls_server *server;
static SSL_CTX *client_context;
static SSL *client;
static struct stream stream;
static int client_fd, client_hellos;
static char text[200000], got[sizeof text];

/* A socket pair has no ACKs, so what the client has not read stands for what has not arrived. */
size_t __wrap_socket_unacknowledged_bytes(int fd)
{
    (void)fd;
    return socket_unread_bytes(client_fd);
}

static void do_nothing(struct job *unused)
{
    (void)unused;
}

static int set_up(void **state)
{
    (void)state;
    fake_clock_start(&reactor);
    job_init(&job, do_nothing);
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (char)random_below(256);
    assert_true(tls_library_start());
    server = tls_server_new(1);
    EVP_PKEY *key = server->certificates[0].key = EVP_EC_gen("P-256");
    X509 *leaf = server->certificates[0].leaf = X509_new();
    X509_gmtime_adj(X509_getm_notBefore(leaf), 0);
    X509_gmtime_adj(X509_getm_notAfter(leaf), 3600);
    assert_true(X509_set_pubkey(leaf, key) && X509_sign(leaf, key, EVP_sha256()));
    char cause[TLS_CAUSE_SIZE];
    assert_true(tls_server_start(server, "test", true, cause));
    client_context = SSL_CTX_new(TLS_client_method());
    return 0;
}

static void disconnect(void)
{
    stream_close(&stream, false);
    if (client)
        close(client_fd);
    SSL_free(client);
    client = NULL;
}

static int tear_down(void **state)
{
    (void)state;
    disconnect();
    SSL_CTX_free(client_context);
    tls_server_free(server);
    reactor_close(&reactor);
    return 0;
}

#define SCENARIO(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

static void on_message(int writing, int version, int type, const void *data, size_t size, SSL *ssl,
                       void *unused)
{
    (void)version, (void)size, (void)ssl, (void)unused;
    client_hellos +=
        writing && type == SSL3_RT_HANDSHAKE && *(const uint8_t *)data == SSL3_MT_CLIENT_HELLO;
}

static void prepare(unsigned suite)
{
    static const char *const names[SUITES] = {
        "TLS_AES_128_GCM_SHA256",        "TLS_AES_256_GCM_SHA384",
        "TLS_CHACHA20_POLY1305_SHA256",  "ECDHE-ECDSA-AES128-GCM-SHA256",
        "ECDHE-ECDSA-AES256-GCM-SHA384", "ECDHE-ECDSA-CHACHA20-POLY1305"};
    disconnect();
    int fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
    assert_int_equal(setsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int)), 0);
    stream_init(&stream, &reactor, &job);
    assert_int_equal(stream_open(&stream, &tcp_transport, fds[0]), 0);
    client = SSL_new(client_context);
    client_fd = fds[1];
    client_hellos = 0;
    SSL_set_fd(client, client_fd);
    SSL_set_msg_callback(client, on_message);
    SSL_set_max_proto_version(client, records_of_suite(suite).version);
    assert_true(suite < TLS_CIPHERS ? SSL_set_ciphersuites(client, names[suite])
                                    : SSL_set_cipher_list(client, names[suite]));
}

static void shake_hands(void)
{
    struct tls_handshake *handshake = tls_transport_begin(&stream.transport, server->context);
    const char *cause = NULL;
    for (int steps = 0; !tls_connection_of(&stream.transport); steps++) {
        SSL_connect(client);
        assert_int_not_equal(tls_transport_step(&stream.transport, handshake, &cause), TLS_FAILED);
        assert_true(steps < 10);
    }
    tls_handshake_free(handshake);
    assert_int_equal(SSL_connect(client), 1);
}

static void connect_with(unsigned suite)
{
    prepare(suite);
    shake_hands();
}

static const struct tls_records *records(void)
{
    assert_ptr_equal(stream.transport.ops, &tls_transport);
    return &((const struct tls_connection *)stream.transport.state)->records;
}

/* Moves the transport as a hand-over does, and polls. */
static void hand_over(void)
{
    struct buffer fields = {0};
    int fd = dup(stream_save_transport(&stream, &fields));
    assert_true(fields.secret);
    stream.transport.ops->close(&stream.transport, &reactor, false);
    stream.transport = (struct transport){.watch.job = &job};
    const struct transport_ops *ops = tls_transport_or_tcp(record_of(&fields));
    assert_int_equal(stream_open_restored(&stream, ops, fd, record_of(&fields)), 0);
    buffer_free(&fields);
    fake_clock_take_turn(&reactor);
}

static size_t client_reads(size_t done)
{
    for (int size; (size = SSL_read(client, got + done, (int)(sizeof got - done))) > 0;)
        done += (size_t)size;
    return done;
}

static int client_error(void)
{
    return SSL_get_error(client, SSL_read(client, got, 1));
}

static void download(size_t size)
{
    uint64_t before = stream.sent_bytes;
    fake_clock_take_turn(&reactor);
    stream_write(&stream, text, size);
    for (size_t done = 0, steps = 0; done < size; steps++) {
        assert_true(steps < 1000);
        assert_int_equal(stream_undelivered_bytes(&stream), size - done);
        hand_over();
        done = client_reads(done);
        assert_int_equal(stream.sent_bytes - before, done);
        stream_flush(&stream);
    }
    assert_memory_equal(got, text, size);
    assert_int_equal(stream_undelivered_bytes(&stream), 0);
    assert_int_equal(stream_transport_bytes(&stream), 0);
}

static void upload(size_t size)
{
    assert_int_equal(SSL_write(client, text, (int)size), size);
    for (size_t done = 0, steps = 0; done < size; steps++) {
        assert_true(steps < 1000);
        hand_over();
        assert_true(stream_unread_bytes(&stream) >= size - done);
        done += stream_read(&stream, got + done, 1 + random_below(9000));
    }
    assert_memory_equal(got, text, size);
    assert_int_equal(stream_unread_bytes(&stream), 0);
}

static void exchange(void)
{
    upload(20000);
    download(20000);
}

static size_t read_now(void)
{
    hand_over();
    return stream_read(&stream, got, sizeof got);
}

TEST(every_suite_carries_data_both_ways_through_a_hand_over_at_each_step)
{
    for (unsigned suite = 0; suite < SUITES; suite++) {
        connect_with(suite);
        assert_int_equal(records()->version, records_of_suite(suite).version);
        assert_int_equal(records()->cipher, records_of_suite(suite).cipher);
        upload(1);
        download(1);
        upload(50000);
        download(sizeof text - 1);
        SSL_shutdown(client);
        assert_int_equal(read_now(), 0);
        assert_true(stream.input_ended && !stream.error);
        download(100);
        stream_end_output(&stream);
        assert_int_equal(client_error(), SSL_ERROR_ZERO_RETURN);
    }
}

/* With GCM in TLS 1.2 the sender chooses each nonce, so those bytes may differ. */
TEST(sealed_records_are_the_same_bytes_as_openssls)
{
    static uint8_t ours[TLS_RECORD_MAX], theirs[TLS_RECORD_MAX];
    static const size_t sizes[] = {1, 15, 16, 17, 1000, TLS_PLAINTEXT_MAX};
    struct tls_ciphers ciphers = {0};
    for (unsigned suite = 0; suite < SUITES; suite++) {
        connect_with(suite);
        struct tls_records mirror = other_end_of(records());
        bool is_fixed = mirror.version == TLS_1_3 || mirror.cipher == TLS_CHACHA20_POLY1305;
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            size_t size = sizes[i] + tls_overhead_bytes(&mirror);
            assert_int_equal(SSL_write(client, text, (int)sizes[i]), sizes[i]);
            assert_int_equal(read(stream.transport.watch.fd, theirs, sizeof theirs), size);
            assert_true(tls_seal_data(&mirror, &ciphers, (struct bytes){text, sizes[i]}, ours));
            assert_memory_equal(ours, theirs, is_fixed ? size : TLS_HEADER_BYTES);
        }
    }
    tls_ciphers_free(&ciphers);
}

TEST(padding_and_key_updates_work_both_ways)
{
    for (unsigned suite = 0; suite < TLS_CIPHERS; suite++) {
        connect_with(suite);
        SSL_set_block_padding(client, 512);
        for (int requests = 0; requests < 2; requests++) {
            struct tls_keys before = records()->write;
            assert_true(SSL_key_update(client, requests));
            exchange();
            assert_int_equal(memcmp(before.key, records()->write.key, sizeof before.key) != 0,
                             requests);
        }
    }
}

TEST(a_resumed_session_starts_at_the_right_sequence_numbers)
{
    for (unsigned suite = 0; suite < SUITES; suite++) {
        connect_with(suite);
        download(1);
        SSL_SESSION *session = SSL_get1_session(client);
        SSL_shutdown(client);
        prepare(suite);
        SSL_set_session(client, session);
        SSL_SESSION_free(session);
        shake_hands();
        assert_true(SSL_session_reused(client));
        exchange();
    }
}

TEST(a_hello_retry_request_leaves_the_right_keys)
{
    assert_true(SSL_CTX_set1_groups_list(server->context, "P-256"));
    prepare(0);
    assert_true(SSL_set1_groups_list(client, "X25519:P-256"));
    shake_hands();
    assert_int_equal(client_hellos, 2);
    exchange();
}

TEST(max_fragment_length_is_kept_to)
{
    for (unsigned suite = 0; suite < SUITES; suite++) {
        prepare(suite);
        SSL_set_tlsext_max_fragment_length(client, TLSEXT_max_fragment_length_512);
        shake_hands();
        assert_int_equal(records()->fragment_bytes, 512);
        upload(5000);
        download(sizeof text - 1);
    }
}

TEST(a_record_moves_at_any_byte_and_unread_input_is_counted_in_plaintext)
{
    for (unsigned suite = 0; suite < SUITES; suite++) {
        connect_with(suite);
        uint8_t wire[64];
        size_t size = peer_seal(records(), DATA, BYTES("hello"), 0, wire);
        for (size_t i = 0; i < size; i++) {
            assert_int_equal(read_now(), 0);
            assert_int_equal(write(client_fd, wire + i, 1), 1);
            assert_in_range(stream_unread_bytes(&stream), 1, 5);
        }
        assert_int_equal(stream_unread_bytes(&stream), 5);
        assert_int_equal(read_now(), 5);
        assert_int_equal(stream.received_bytes, 5);
    }
}

TEST(a_damaged_record_gets_an_alert_that_openssl_can_read)
{
    for (unsigned suite = 0; suite < SUITES; suite++) {
        connect_with(suite);
        uint8_t wire[64];
        size_t size = peer_seal(records(), DATA, BYTES("hello"), 0, wire);
        wire[size - 1] ^= 1;
        assert_int_equal(write(client_fd, wire, size), size);
        assert_int_equal(read_now(), 0);
        assert_int_equal(stream.error, TLS_ERROR_BAD_RECORD);
        assert_int_equal(client_error(), SSL_ERROR_SSL);
        assert_string_equal(
            tls_library_take_error(),
            ERR_reason_error_string(ERR_PACK(ERR_LIB_SSL, 0, SSL_R_SSLV3_ALERT_BAD_RECORD_MAC)));
    }
}

TEST(a_bare_fin_is_not_a_clean_end)
{
    connect_with(0);
    shutdown(client_fd, SHUT_WR);
    assert_int_equal(read_now(), 0);
    assert_int_equal(stream.error, TLS_ERROR_TRUNCATED);
}

TEST(close_notify_waits_for_room)
{
    connect_with(0);
    download(1);
    while (send(stream.transport.watch.fd, "", 1, 0) == 1)
        continue;
    stream_end_output(&stream);
    hand_over();
    assert_true(stream_undelivered_bytes(&stream) > 0);
    assert_true(read(client_fd, got, sizeof got) > 0);
    stream_flush(&stream);
    assert_int_equal(client_error(), SSL_ERROR_ZERO_RETURN);
}

TEST(a_close_that_drops_output_sends_no_close_notify)
{
    connect_with(0);
    download(1);
    stream_queue(&stream, "lost", 4);
    stream_close(&stream, true);
    assert_int_equal(read(client_fd, got, sizeof got), 0);
}

TEST(bytes_after_close_notify_are_not_new_input)
{
    connect_with(0);
    SSL_shutdown(client);
    assert_int_equal(read_now(), 0);
    assert_int_equal(write(client_fd, "x", 1), 1);
    assert_false(stream_has_new_input(&stream));
}

TEST_MAIN(SCENARIO(every_suite_carries_data_both_ways_through_a_hand_over_at_each_step),
          SCENARIO(sealed_records_are_the_same_bytes_as_openssls),
          SCENARIO(padding_and_key_updates_work_both_ways),
          SCENARIO(a_resumed_session_starts_at_the_right_sequence_numbers),
          SCENARIO(a_hello_retry_request_leaves_the_right_keys),
          SCENARIO(max_fragment_length_is_kept_to),
          SCENARIO(a_record_moves_at_any_byte_and_unread_input_is_counted_in_plaintext),
          SCENARIO(a_damaged_record_gets_an_alert_that_openssl_can_read),
          SCENARIO(a_bare_fin_is_not_a_clean_end), SCENARIO(close_notify_waits_for_room),
          SCENARIO(a_close_that_drops_output_sends_no_close_notify),
          SCENARIO(bytes_after_close_notify_are_not_new_input))
