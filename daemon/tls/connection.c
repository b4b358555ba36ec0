#include "tls/connection.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "tls/library.h"

enum { FRAGMENT_BYTES_MIN = 512 };

/* An entry of `sealed_sizes`: a plaintext's size, little-endian, and this for a control record. */
enum { NOT_DATA = 0x8000, SIZES_KEPT_MIN = 24 };

struct tls_connection *tls_connection_new(const struct tls_session *session)
{
    size_t name_size = strlen(session->server_name) + 1,
           protocol_size = strlen(session->protocol) + 1;
    struct tls_connection *connection = calloc(1, sizeof *connection + name_size + protocol_size);
    if (!connection)
        return NULL;
    connection->records = session->records;
    memcpy(connection->names, session->server_name, name_size);
    memcpy(connection->names + name_size, session->protocol, protocol_size);
    return connection;
}

void tls_connection_free(struct tls_connection *connection)
{
    if (!connection)
        return;
    buffer_free(&connection->incomplete);
    buffer_free(&connection->unread);
    buffer_free(&connection->unsent);
    buffer_free(&connection->sealed_sizes);
    explicit_bzero(&connection->records, sizeof connection->records);
    free(connection);
}

const char *tls_connection_server_name(const struct tls_connection *connection)
{
    return connection->names;
}

const char *tls_connection_protocol(const struct tls_connection *connection)
{
    return connection->names + strlen(connection->names) + 1;
}

/* ---- From ciphertext back to plaintext ---- */

int tls_connection_note_sealed(struct tls_connection *connection, size_t plaintext_bytes,
                               bool is_data)
{
    uint16_t entry = htole16((uint16_t)(plaintext_bytes | (is_data ? 0 : NOT_DATA)));
    return buffer_append(&connection->sealed_sizes, &entry, sizeof entry);
}

static size_t count_sizes(const struct tls_connection *connection)
{
    return buffer_size(&connection->sealed_sizes) / sizeof(uint16_t);
}

/* Returns how many earlier records have none of those bytes. */
static size_t walk_back(const struct tls_connection *connection, size_t wire_bytes,
                        size_t *data_bytes)
{
    size_t index = count_sizes(connection),
           overhead_bytes = tls_overhead_bytes(&connection->records);
    for (*data_bytes = 0; index > 0 && wire_bytes > 0;) {
        uint16_t entry;
        memcpy(&entry, buffer_data(&connection->sealed_sizes) + --index * sizeof entry,
               sizeof entry);
        size_t size = le16toh(entry) % NOT_DATA;
        *data_bytes += le16toh(entry) & NOT_DATA ? 0 : size;
        wire_bytes -= MIN(wire_bytes, size + overhead_bytes);
    }
    return index;
}

size_t tls_connection_data_in_last(const struct tls_connection *connection, size_t wire_bytes)
{
    size_t data_bytes;
    walk_back(connection, wire_bytes, &data_bytes);
    return data_bytes;
}

bool tls_connection_should_forget(const struct tls_connection *connection)
{
    return count_sizes(connection) / 2 > MAX(connection->sizes_kept, SIZES_KEPT_MIN);
}

void tls_connection_forget_before(struct tls_connection *connection, size_t last_wire_bytes)
{
    size_t count = walk_back(connection, last_wire_bytes, &(size_t){0});
    buffer_consume(&connection->sealed_sizes, count * sizeof(uint16_t));
    connection->sizes_kept = (uint32_t)count_sizes(connection);
}

/* ---- Handing over ---- */

static void put_keys(struct buffer *fields, unsigned tag, const struct tls_keys *keys)
{
    size_t begun = field_begin(fields, tag);
    record_put_bytes(fields, keys->secret, sizeof keys->secret);
    record_put_bytes(fields, keys->key, sizeof keys->key);
    record_put_bytes(fields, keys->iv, sizeof keys->iv);
    record_put_number(fields, keys->sequence);
    field_end(fields, begun);
}

void tls_connection_save(const struct tls_connection *connection, struct buffer *fields)
{
    const struct tls_records *records = &connection->records;
    fields->secret = true;
    field_put_number(fields, TAG_TLS_VERSION, records->version);
    field_put_number(fields, TAG_TLS_CIPHER, records->cipher);
    field_put_number(fields, TAG_TLS_FRAGMENT_BYTES, records->fragment_bytes);
    put_keys(fields, TAG_TLS_READ_KEYS, &records->read);
    put_keys(fields, TAG_TLS_WRITE_KEYS, &records->write);
    field_put_number(fields, TAG_TLS_KEY_USAGE_BYTES, records->key_usage_bytes);
    field_put_number(fields, TAG_TLS_KEY_UPDATE_BYTES, records->key_update_bytes);
    field_put_number(fields, TAG_TLS_OWES_KEY_UPDATE, records->owes_key_update);
    field_put_number(fields, TAG_TLS_RECORDS_WITHOUT_DATA, records->records_without_data);
    field_put_bytes(fields, TAG_TLS_INCOMPLETE, buffer_bytes(&connection->incomplete));
    field_put_bytes(fields, TAG_TLS_UNREAD, buffer_bytes(&connection->unread));
    field_put_bytes(fields, TAG_TLS_UNSENT, buffer_bytes(&connection->unsent));
    field_put_bytes(fields, TAG_TLS_SEALED_SIZES, buffer_bytes(&connection->sealed_sizes));
    field_put_number(fields, TAG_TLS_INPUT_STATE, connection->input);
    field_put_number(fields, TAG_TLS_OUTPUT_STATE, connection->output);
    field_put_number(fields, TAG_TLS_ALERT, connection->alert);
    field_put_text(fields, TAG_TLS_SERVER_NAME, tls_connection_server_name(connection));
    field_put_text(fields, TAG_TLS_PROTOCOL, tls_connection_protocol(connection));
}

static void get_array(struct record *record, uint8_t *array, size_t size)
{
    struct bytes bytes = record_get_bytes(record);
    record->failed |= bytes.size != size;
    if (!record->failed)
        memcpy(array, bytes.data, size);
}

static void get_keys(struct record *fields, unsigned tag, struct tls_keys *keys)
{
    struct record record = {.rest = field_get_bytes(fields, tag)};
    get_array(&record, keys->secret, sizeof keys->secret);
    get_array(&record, keys->key, sizeof keys->key);
    get_array(&record, keys->iv, sizeof keys->iv);
    keys->sequence = record_get_number(&record, UINT64_MAX);
    fields->failed |= record.failed || record.rest.size > 0;
}

static void get_session(struct record *fields, struct tls_session *session)
{
    struct tls_records *records = &session->records;
    records->version = (uint16_t)field_get_number(fields, TAG_TLS_VERSION, TLS_1_3);
    records->cipher = (uint8_t)field_get_number(fields, TAG_TLS_CIPHER, TLS_CIPHERS - 1);
    records->fragment_bytes =
        (uint16_t)field_get_number(fields, TAG_TLS_FRAGMENT_BYTES, TLS_PLAINTEXT_MAX);
    get_keys(fields, TAG_TLS_READ_KEYS, &records->read);
    get_keys(fields, TAG_TLS_WRITE_KEYS, &records->write);
    records->key_usage_bytes = field_get_number(fields, TAG_TLS_KEY_USAGE_BYTES, UINT64_MAX);
    records->key_update_bytes =
        (uint8_t)field_get_number(fields, TAG_TLS_KEY_UPDATE_BYTES, TLS_KEY_UPDATE_BYTES - 1);
    records->owes_key_update = field_get_number(fields, TAG_TLS_OWES_KEY_UPDATE, 1);
    records->records_without_data = (uint8_t)field_get_number(fields, TAG_TLS_RECORDS_WITHOUT_DATA,
                                                              TLS_RECORDS_WITHOUT_DATA_MAX);
    field_get_text(fields, TAG_TLS_SERVER_NAME, session->server_name, sizeof session->server_name);
    field_get_text(fields, TAG_TLS_PROTOCOL, session->protocol, sizeof session->protocol);
    fields->failed |= records->version < TLS_1_2 || records->fragment_bytes < FRAGMENT_BYTES_MIN;
}

static bool get_buffer(struct record *fields, unsigned tag, struct buffer *buffer)
{
    struct bytes bytes = field_get_bytes(fields, tag);
    return buffer_append(buffer, bytes.data, bytes.size) == 0;
}

static int get_rest(struct record *fields, struct tls_connection *connection)
{
    connection->input =
        (enum tls_input)field_get_number(fields, TAG_TLS_INPUT_STATE, TLS_INPUT_BAD);
    connection->output =
        (enum tls_output)field_get_number(fields, TAG_TLS_OUTPUT_STATE, TLS_OUTPUT_ENDED);
    connection->alert =
        (enum tls_alert)field_get_number(fields, TAG_TLS_ALERT, TLS_NO_RENEGOTIATION);
    if (!get_buffer(fields, TAG_TLS_INCOMPLETE, &connection->incomplete) ||
        !get_buffer(fields, TAG_TLS_UNREAD, &connection->unread) ||
        !get_buffer(fields, TAG_TLS_UNSENT, &connection->unsent) ||
        !get_buffer(fields, TAG_TLS_SEALED_SIZES, &connection->sealed_sizes))
        return -ENOMEM;
    bool is_valid = !fields->failed && buffer_size(&connection->incomplete) < TLS_RECORD_MAX &&
                    buffer_size(&connection->sealed_sizes) % sizeof(uint16_t) == 0;
    return is_valid ? 0 : -EBADMSG;
}

int tls_connection_restore(struct record fields, struct tls_connection **restored)
{
    static _Thread_local bool has_library; /* The config of this process may have no `tls`. */
    if (!has_library && !(has_library = tls_library_start()))
        return -ENOMEM;
    struct tls_session session = {.resumed = false};
    get_session(&fields, &session);
    struct tls_connection *connection = tls_connection_new(&session);
    explicit_bzero(&session, sizeof session);
    int result = connection ? get_rest(&fields, connection) : -ENOMEM;
    if (result == 0)
        *restored = connection;
    else
        tls_connection_free(connection);
    return result;
}
