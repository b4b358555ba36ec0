/*
 * All the state of a TLS connection whose handshake is over, and its form in a hand-over. No I/O,
 * and no locking. io/tls.c drives it.
 */
#pragma once

#include "base/field.h"
#include "tls/handshake.h"

/* Of a stream's TRANSPORT. */
enum tls_tag {
    TAG_TLS_VERSION = 0x0411 | FIELD_MUST_UNDERSTAND,
    TAG_TLS_CIPHER = 0x0412 | FIELD_MUST_UNDERSTAND,
    TAG_TLS_FRAGMENT_BYTES = 0x0413 | FIELD_MUST_UNDERSTAND,
    TAG_TLS_READ_KEYS = 0x0414 | FIELD_MUST_UNDERSTAND,
    TAG_TLS_WRITE_KEYS = 0x0415 | FIELD_MUST_UNDERSTAND,
    TAG_TLS_KEY_USAGE_BYTES = 0x0416 | FIELD_MUST_UNDERSTAND,
    TAG_TLS_KEY_UPDATE_BYTES = 0x0417 | FIELD_MUST_UNDERSTAND,
    TAG_TLS_OWES_KEY_UPDATE = 0x0418 | FIELD_MUST_UNDERSTAND,
    TAG_TLS_INCOMPLETE = 0x0419 | FIELD_MUST_UNDERSTAND,
    TAG_TLS_UNREAD = 0x041a | FIELD_MUST_UNDERSTAND,
    TAG_TLS_UNSENT = 0x041b | FIELD_MUST_UNDERSTAND,
    TAG_TLS_SEALED_SIZES = 0x041c | FIELD_MUST_UNDERSTAND,
    TAG_TLS_INPUT_STATE = 0x041d | FIELD_MUST_UNDERSTAND,
    TAG_TLS_OUTPUT_STATE = 0x041e | FIELD_MUST_UNDERSTAND,
    TAG_TLS_ALERT = 0x041f | FIELD_MUST_UNDERSTAND,
    TAG_TLS_RECORDS_WITHOUT_DATA = 0x0420,
    TAG_TLS_SERVER_NAME = 0x0421,
    TAG_TLS_PROTOCOL = 0x0422,
};

/* The numbers of these two are part of the hand-over format. */
enum tls_input {
    TLS_INPUT_OPEN,
    TLS_INPUT_CLOSED,    /* By close_notify. */
    TLS_INPUT_TRUNCATED, /* By a FIN without one. */
    TLS_INPUT_ABORTED,   /* By the peer's alert. */
    TLS_INPUT_BAD,       /* By a record that is to be answered with `alert`. */
};

enum tls_output {
    TLS_OUTPUT_OPEN,
    TLS_OUTPUT_CLOSING, /* close_notify is sealed, and a FIN is to follow it. */
    TLS_OUTPUT_ENDED,   /* Nothing more may be sealed or sent. */
};

struct tls_connection {
    struct tls_records records;
    struct buffer incomplete; /* The start of the next record. */
    struct buffer unread;     /* Plaintext, which comes ahead of the end that `input` tells of. */
    struct buffer unsent;     /* Ciphertext that the socket has not taken. */
    /* Two bytes for each record that may not have arrived yet, so that counts can be plaintext. */
    struct buffer sealed_sizes;
    uint32_t sizes_kept; /* How many were left by the last tls_connection_forget_before(). */
    enum tls_input input : 8;
    enum tls_output output : 8;
    enum tls_alert alert : 8;
    char names[]; /* The server name, a NUL, and the application protocol. */
};

/* Returns NULL if memory is short. */
struct tls_connection *tls_connection_new(const struct tls_session *session);
void tls_connection_free(struct tls_connection *connection); /* Wipes it. Takes NULL. */

const char *tls_connection_server_name(const struct tls_connection *connection);
const char *tls_connection_protocol(const struct tls_connection *connection);

/* Notes a record that was just sealed. Returns 0 or -ENOMEM. */
int tls_connection_note_sealed(struct tls_connection *connection, size_t plaintext_bytes,
                               bool is_data);

/* The data in the records that the last `wire_bytes` of ciphertext belong to, even in part. */
size_t tls_connection_data_in_last(const struct tls_connection *connection, size_t wire_bytes);

/* Whether so many records are noted that it is worth asking which of them have arrived. */
bool tls_connection_should_forget(const struct tls_connection *connection);
void tls_connection_forget_before(struct tls_connection *connection, size_t last_wire_bytes);

/* Marks `fields` as secret. */
void tls_connection_save(const struct tls_connection *connection, struct buffer *fields);
/* Returns 0, -EBADMSG or -ENOMEM. */
int tls_connection_restore(struct record fields, struct tls_connection **restored);
