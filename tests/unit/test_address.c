/* Endpoints, targets and networks. */
#include "endpoints.h"

TEST(each_kind_of_target_is_recognised)
{
    assert_endpoint(endpoint_of("192.0.2.1:1"), "192.0.2.1:1");
    assert_endpoint(endpoint_of("[2001:db8:0::1]:65535"), "[2001:db8::1]:65535");
    assert_endpoint(endpoint_of("[::ffff:192.0.2.1]:80"), "192.0.2.1:80");
    assert_int_equal(target_of("db-1.example:5432").kind, TARGET_NAME);
    assert_int_equal(target_of("0x1.example:5432").kind, TARGET_NAME);
    struct target path = target_of("unix:/run/a:b");
    assert_string_equal(path.path.sun_path, "/run/a:b");
}

TEST(a_bad_target_is_refused_with_its_cause)
{
    char long_path[128], long_name[300];
    snprintf(long_path, sizeof long_path, "unix:/%0107d", 0);
    snprintf(long_name, sizeof long_name, "a%0280d:80", 0);
    const char *const examples[][2] = {{"", "port"},
                                       {"127.0.0.1", "port"},
                                       {"127.0.0.1:0", "port"},
                                       {"127.0.0.1:65536", "port"},
                                       {"127.0.0.1:http", "port"},
                                       {"[::1]", "port"},
                                       {"unix:relative", "port"},
                                       {":80", "host"},
                                       {"*:80", "neither"},
                                       {"::1:80", "brackets"},
                                       {"[127.0.0.1]:80", "IPv6"},
                                       {"[]:80", "IPv6"},
                                       {"010.0.0.1:80", "four numbers"},
                                       {"10.1:80", "four numbers"},
                                       {"256.0.0.1:80", "four numbers"},
                                       {"0x7f.1:80", "four numbers"},
                                       {"a b:80", "ASCII"},
                                       {"caf\xc3\xa9:80", "ASCII"},
                                       {long_path, "107"},
                                       {long_name, "too long"}};

    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        struct target target;
        const char *problem = target_parse(examples[i][0], &target);
        if (!problem || !strstr(problem, examples[i][1]))
            fail_msg("%s: %s", examples[i][0], problem ? problem : "accepted");
    }
}

static bool is_local(const char *text)
{
    struct target target = target_of(text);
    return target_is_local(&target);
}

TEST(local_targets_are_told_from_others)
{
    assert_true(is_local("127.9.9.9:1") && is_local("[::1]:1"));
    assert_true(is_local("LocalHost:1") && is_local("unix:/a"));
    assert_false(is_local("0.0.0.0:1") || is_local("[::]:1") || is_local("localhost.example:1"));
}

TEST(localhost_resolves_to_loopback_with_its_port)
{
    union endpoint found[TARGET_ENDPOINTS_MAX];
    const char *cause;
    struct target target = target_of("localhost:81");
    size_t count = target_resolve(&target, found, &cause);
    assert_true(count > 0);
    for (size_t i = 0; i < count; i++) {
        assert_true(endpoint_is_loopback(&found[i]));
        assert_int_equal(endpoint_port(&found[i]), 81);
        assert_true(i == 0 || !endpoint_equals(&found[i], &found[0]));
    }
}

TEST(endpoints_survive_a_record)
{
    union endpoint v4 = endpoint_of("192.0.2.1:80"), v6 = endpoint_of("[2001:db8::1]:443");
    struct buffer out = {0};
    endpoint_put(&out, &v4);
    endpoint_put(&out, &v6);
    record_put_text(&out, "5 long");
    record_put_number(&out, 80);

    struct record record = record_of(&out);
    assert_endpoint(endpoint_get(&record), "192.0.2.1:80");
    assert_endpoint(endpoint_get(&record), "[2001:db8::1]:443");
    assert_false(record.failed);
    endpoint_get(&record);
    assert_true(record.failed);
    buffer_free(&out);
}

static bool contains(const char *text, const char *peer)
{
    struct network network;
    union endpoint endpoint = endpoint_of(peer);
    assert_null(network_parse(text, &network));
    return network_contains(&network, &endpoint);
}

TEST(a_network_holds_exactly_its_prefix)
{
    assert_true(contains("172.16.0.0/12", "172.31.255.255:1"));
    assert_false(contains("172.16.0.0/12", "172.32.0.0:1"));
    assert_true(contains("192.0.2.1", "192.0.2.1:1"));
    assert_false(contains("192.0.2.1", "192.0.2.0:1"));
    assert_true(contains("fc00::/7", "[fdff::1]:1"));
    assert_false(contains("fc00::/7", "[fe00::]:1"));
    assert_true(contains("0.0.0.0/0", "203.0.113.9:1"));
    assert_false(contains("0.0.0.0/0", "[::1]:1"));
    assert_false(contains("::/0", "127.0.0.1:1"));
}

TEST(a_bad_network_is_refused)
{
    const char *const examples[] = {
        "",           "/8",     "10/8",  "10.0.0.0/", "10.0.0.0/33", "10.0.0.0/-1",
        "10.0.0.1/8", "::/129", "[::1]", "localhost"};
    for (size_t i = 0; i < COUNT_OF(examples); i++)
        if (!network_parse(examples[i], &(struct network){0}))
            fail_msg("%s: accepted", examples[i]);
}

TEST_MAIN(cmocka_unit_test(each_kind_of_target_is_recognised),
          cmocka_unit_test(a_bad_target_is_refused_with_its_cause),
          cmocka_unit_test(local_targets_are_told_from_others),
          cmocka_unit_test(localhost_resolves_to_loopback_with_its_port),
          cmocka_unit_test(endpoints_survive_a_record),
          cmocka_unit_test(a_network_holds_exactly_its_prefix),
          cmocka_unit_test(a_bad_network_is_refused))
