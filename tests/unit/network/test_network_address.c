#include "runtime/network/address.h"
#include "tests/unit/unit.h"

static struct address parsed(const char *text)
{
    struct address address = {0};
    if (address_parse(text, &address) < 0)
        fail_msg("%s does not parse", text);
    return address;
}

static void only_ordinary_addresses_are_public(void **state UNUSED)
{
    /* clang-format off */
    static const char *const public[] = {
        "1.0.0.0", "9.255.255.255", "11.0.0.0", "100.63.255.255", "100.128.0.0", "126.255.255.255",
        "128.0.0.0", "169.253.255.255", "172.15.255.255", "172.32.0.0", "192.169.0.0",
        "198.17.255.255", "198.20.0.0", "223.255.255.255", "2001:200::1", "2606:4700::1",
        "::ffff:11.0.0.1", "64:ff9b::11.0.0.1", "2002:b00:1::1",
    };
    static const char *const others[] = {
        "0.0.0.0", "0.1.2.3", "10.0.0.0", "10.255.255.255", "100.64.0.0", "100.100.100.200",
        "127.0.0.1", "127.255.255.255", "168.63.129.16", "169.254.169.254", "172.16.0.0",
        "172.31.255.255", "192.0.0.192", "192.0.2.1", "192.88.99.1", "192.168.1.1", "198.18.0.1",
        "198.19.255.255", "198.51.100.1", "203.0.113.1", "224.0.0.1", "240.0.0.1",
        "255.255.255.255",
        "::", "::1", "100::1", "fc00::1", "fd00:ec2::254", "fe80::1", "fec0::1", "ff02::1",
        "2001:db8::1", "3fff::1", "5f00::1",
        /* mapped, compatible and translated */
        "::ffff:127.0.0.1", "::ffff:a9fe:a9fe", "::127.0.0.1", "::11.0.0.1", "::ffff:0:10.0.0.1",
        /* NAT64 */
        "64:ff9b::127.0.0.1", "64:ff9b::169.254.169.254", "64:ff9b:1::11.0.0.1",
        /* 6to4, Teredo and ISATAP */
        "2002:7f00:1::1", "2002:c0a8:101::1", "2001:0:b00:1::80ff:fffe", "2001:0:b00:1::f4ff:fffe",
        "2606:4700::5efe:10.0.0.1", "2606:4700::200:5efe:127.0.0.1",
    };
    /* clang-format on */
    for (size_t i = 0; i < ARRAY_LENGTH(public); i++) {
        struct address address = parsed(public[i]);
        if (!address_is_public(&address))
            fail_msg("%s should be public", public[i]);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(others); i++) {
        struct address address = parsed(others[i]);
        if (address_is_public(&address))
            fail_msg("%s should not be public", others[i]);
    }
}

static void only_plain_forms_are_addresses(void **state UNUSED)
{
    static const char *const others[] = {
        "",           "127.1",     "0x7f.0.0.1", "0177.0.0.1", "2130706433", "1.2.3.4.",
        "1.2.3.4:80", "1.2.3.256", " 1.2.3.4",   "fe80::1%lo", "[::1]",
    };
    struct address address;
    for (size_t i = 0; i < ARRAY_LENGTH(others); i++)
        assert_int_equal(address_parse(others[i], &address), -1);

    address = parsed("::FFFF:c000:201");
    assert_string_equal(address_format(&address).text, "192.0.2.1");
}

static void addresses_pass_through_sockets(void **state UNUSED)
{
    static const char *const texts[] = {"192.0.2.1", "2001:db8::1"};
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++) {
        struct address address = parsed(texts[i]);
        struct address back;
        struct sockaddr_storage socket;
        uint16_t port;
        address_to_socket(&address, 8443, &socket);
        assert_int_equal(socket.ss_family, i == 0 ? AF_INET : AF_INET6);
        assert_int_equal(address_from_socket((struct sockaddr *)&socket, &back, &port), 0);
        assert_true(address_equal(&address, &back));
        assert_int_equal(port, 8443);
    }
}

static void names_have_one_reading(void **state UNUSED)
{
    static const char *const refused[] = {
        "",           ".",    "a..b",    ".a",    "a.b..", "0x7f.1", "2130706433",
        "0X7F000001", "0x",   "1.2.3.4", "a.017", "a%2eb", "a@b",    "a b",
        "a/b",        "a:80", "-flag",   "a\nb",  "bü.de", "*.a.b",
    };
    struct err err;
    struct host_name name;
    for (size_t i = 0; i < ARRAY_LENGTH(refused); i++)
        if (host_name_parse(span_of_string(refused[i]), &name, &err) == 0)
            fail_msg("\"%s\" should be refused", refused[i]);
    assert_int_equal(host_name_parse(span_of("a.org\0.b.org", 12), &name, &err), -1);

    assert_ok(host_name_parse(span_of_string("_Srv.0x7f.1Example.ORG."), &name, &err), err);
    assert_string_equal(name.text, "_srv.0x7f.1example.org");

    char longest[HOST_NAME_BYTES + 1];
    for (size_t i = 0; i < sizeof(longest); i++)
        longest[i] = i % 64 == 63 ? '.' : 'a';
    assert_ok(host_name_parse(span_of(longest, HOST_NAME_BYTES), &name, &err), err);
    assert_int_equal(host_name_parse(span_of(longest, sizeof(longest)), &name, &err), -1);
    longest[63] = 'a';
    assert_int_equal(host_name_parse(span_of(longest, 64), &name, &err), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_ordinary_addresses_are_public),
        cmocka_unit_test(only_plain_forms_are_addresses),
        cmocka_unit_test(addresses_pass_through_sockets),
        cmocka_unit_test(names_have_one_reading),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
