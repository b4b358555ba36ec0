/* The PROXY protocol's header. */
#include "endpoints.h"

#include "protocol/proxy_header.h"

#define V2 "\r\n\r\n\0\r\nQUIT\n"
#define V2_IPV4                                                                                    \
    "\xc0\0\x02\x01"                                                                               \
    "\xc0\0\x02\x02"                                                                               \
    "\x04\xd2"                                                                                     \
    "\0\x50"
#define V2_IPV6(last) "\x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0" last
#define V2_MAPPED(last) "\0\0\0\0\0\0\0\0\0\0\xff\xff\xc0\0\x02" last
#define UNTOUCHED "203.0.113.9:9"

/* Every proper prefix is incomplete, and what follows the header is left alone. */
static void expect_header(struct bytes header, const char *from, const char *to)
{
    char input[256];
    memset(input, '\n', sizeof input);
    memcpy(input, header.data, header.size);
    for (size_t size = 0; size <= sizeof input; size++) {
        union endpoint source = endpoint_of(UNTOUCHED), destination = source;
        bool whole = size >= header.size;
        assert_int_equal(proxy_header_parse((struct bytes){input, size}, &source, &destination),
                         whole ? header.size : 0);
        assert_endpoint(source, whole ? from : UNTOUCHED);
        assert_endpoint(destination, whole ? to : UNTOUCHED);
    }
}

static void expect_both_ways(enum proxy_protocol version, struct bytes header, const char *from,
                             const char *to)
{
    struct buffer out = {0};
    union endpoint source = endpoint_of(from), destination = endpoint_of(to);
    proxy_header_write(version, &source, &destination, &out);
    assert_bytes_equal(record_of(&out).rest, header);
    buffer_free(&out);
    expect_header(header, from, to);
}

TEST(both_versions_are_written_and_read)
{
    expect_both_ways(PROXY_PROTOCOL_V1, BYTES("PROXY TCP4 192.0.2.1 192.0.2.2 1234 80\r\n"),
                     "192.0.2.1:1234", "192.0.2.2:80");
    expect_both_ways(PROXY_PROTOCOL_V1, BYTES("PROXY TCP6 2001:db8::1 2001:db8::2 1234 80\r\n"),
                     "[2001:db8::1]:1234", "[2001:db8::2]:80");
    expect_both_ways(PROXY_PROTOCOL_V2, BYTES(V2 "\x21\x11\0\x0c" V2_IPV4), "192.0.2.1:1234",
                     "192.0.2.2:80");
    expect_both_ways(PROXY_PROTOCOL_V2,
                     BYTES(V2 "\x21\x21\0\x24" V2_IPV6("\x01") V2_IPV6("\x02") "\x04\xd2\0\x50"),
                     "[2001:db8::1]:1234", "[2001:db8::2]:80");
}

TEST(each_address_is_read_in_its_own_family)
{
    expect_header(BYTES("PROXY TCP6 2001:db8::7 192.0.2.1 1 2\r\n"), "[2001:db8::7]:1",
                  "192.0.2.1:2");
    expect_header(BYTES("PROXY TCP4 2001:db8::7 192.0.2.1 1 2\r\n"), "[2001:db8::7]:1",
                  "192.0.2.1:2");
    expect_header(BYTES("PROXY TCP4 192.0.2.1 2001:db8::7 1 2\r\n"), "192.0.2.1:1",
                  "[2001:db8::7]:2");
    expect_header(BYTES("PROXY TCP6 192.0.2.1 2001:db8::7 1 2\r\n"), "192.0.2.1:1",
                  "[2001:db8::7]:2");
    expect_header(BYTES("PROXY TCP6 192.0.2.1 192.0.2.2 1 2\r\n"), "192.0.2.1:1", "192.0.2.2:2");
}

TEST(a_mapped_address_is_read_as_ipv4)
{
    expect_header(BYTES("PROXY TCP6 ::ffff:192.0.2.1 ::FFFF:c000:202 1 2\r\n"), "192.0.2.1:1",
                  "192.0.2.2:2");
    expect_header(BYTES("PROXY TCP4 ::ffff:192.0.2.1 192.0.2.2 1 2\r\n"), "192.0.2.1:1",
                  "192.0.2.2:2");
    expect_header(BYTES(V2 "\x21\x21\0\x24" V2_MAPPED("\x01") V2_MAPPED("\x02") "\0\x01\0\x02"),
                  "192.0.2.1:1", "192.0.2.2:2");
}

TEST(ends_of_two_families_are_written_as_ipv6)
{
    expect_both_ways(PROXY_PROTOCOL_V1, BYTES("PROXY TCP6 2001:db8::1 ::ffff:192.0.2.2 1 2\r\n"),
                     "[2001:db8::1]:1", "192.0.2.2:2");
    expect_both_ways(PROXY_PROTOCOL_V1, BYTES("PROXY TCP6 ::ffff:192.0.2.1 2001:db8::2 1 2\r\n"),
                     "192.0.2.1:1", "[2001:db8::2]:2");
    expect_both_ways(PROXY_PROTOCOL_V2,
                     BYTES(V2 "\x21\x21\0\x24" V2_IPV6("\x01") V2_MAPPED("\x02") "\0\x01\0\x02"),
                     "[2001:db8::1]:1", "192.0.2.2:2");
    expect_both_ways(PROXY_PROTOCOL_V2,
                     BYTES(V2 "\x21\x21\0\x24" V2_MAPPED("\x01") V2_IPV6("\x02") "\0\x01\0\x02"),
                     "192.0.2.1:1", "[2001:db8::2]:2");
}

TEST(extensions_are_skipped)
{
    expect_header(BYTES(V2 "\x21\x11\0\x11" V2_IPV4 "\x01\0\x02h2"), "192.0.2.1:1234",
                  "192.0.2.2:80");
}

TEST(a_header_without_tcp_addresses_changes_none)
{
    const struct bytes headers[] = {BYTES("PROXY UNKNOWN\r\n"),
                                    BYTES("PROXY UNKNOWN a b c d e f\r\n"),
                                    BYTES(V2 "\x20\0\0\0"),
                                    BYTES(V2 "\x20\x11\0\x0c" V2_IPV4),
                                    BYTES(V2 "\x21\x12\0\x0c" V2_IPV4),
                                    BYTES(V2 "\x21\0\0\0")};
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        expect_header(headers[i], UNTOUCHED, UNTOUCHED);
}

TEST(a_bad_header_is_refused)
{
    char endless[108];
    snprintf(endless, sizeof endless, "PROXY UNKNOWN %093d", 0);
    const struct bytes headers[] = {
        BYTES("G"),
        BYTES("PROXY \r\n"),
        BYTES("PROXY UNKNOWN\n"),
        BYTES("PROXY UNKNOWN\0\r\n"),
        BYTES("PROXY UDP4 192.0.2.1 192.0.2.2 1 2\r\n"),
        BYTES("PROXY TCP4 192.0.2.1 192.0.2.2 1\r\n"),
        BYTES("PROXY TCP4 192.0.2.1 192.0.2.2 1 2 3\r\n"),
        BYTES("PROXY TCP4  192.0.2.1 192.0.2.2 1 2\r\n"),
        BYTES("PROXY TCP4 192.0.2.1 192.0.2.2 1 65536\r\n"),
        BYTES("PROXY TCP4 192.0.2.1 192.0.2.2 01 2\r\n"),
        BYTES("PROXY TCP6 ::1 192.0.2.2:2 1 2\r\n"),
        bytes_of(endless),
        BYTES(V2 "\x11\x11\0\x0c" V2_IPV4), /* Version 1. */
        BYTES(V2 "\x22\x11\0\x0c" V2_IPV4), /* No such command, */
        BYTES(V2 "\x21\x41\0\x0c" V2_IPV4), /* family, */
        BYTES(V2 "\x21\x13\0\x0c" V2_IPV4), /* or transport. */
        BYTES(V2 "\x21\x21\0\x0c" V2_IPV4), /* Too short for IPv6. */
        BYTES(V2 "\x21\x11\xff\xff"),
    };
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        union endpoint source = endpoint_of(UNTOUCHED), destination = source;
        if (proxy_header_parse(headers[i], &source, &destination) != -EPROTO)
            fail_msg("header %zu was not refused", i);
        assert_endpoint(source, UNTOUCHED);
    }
}

TEST_MAIN(cmocka_unit_test(both_versions_are_written_and_read),
          cmocka_unit_test(each_address_is_read_in_its_own_family),
          cmocka_unit_test(a_mapped_address_is_read_as_ipv4),
          cmocka_unit_test(ends_of_two_families_are_written_as_ipv6),
          cmocka_unit_test(extensions_are_skipped),
          cmocka_unit_test(a_header_without_tcp_addresses_changes_none),
          cmocka_unit_test(a_bad_header_is_refused))
