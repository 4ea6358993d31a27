#include <ctype.h>

#include "runtime/network/address.h"

#define LABEL_BYTES 63

/* Resolvers and URL parsers read a name that ends in such a label as an IPv4 address. */
static bool is_number(const char *label)
{
    if (strncmp(label, "0x", 2) == 0)
        return label[2 + strspn(label + 2, "0123456789abcdef")] == '\0';
    return label[strspn(label, "0123456789")] == '\0';
}

static int check_byte(uint8_t byte, struct err *err)
{
    if (byte >= 0x80)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "A host name must be ASCII. Write an international one in its xn-- form.");
    if (!isgraph(byte))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "A host name can't hold a space or a control character.");
    if (!isalnum(byte) && !strchr("-_.", byte))
        return err_set(err, ERR_INVALID_ARGUMENT, "A host name can't hold \"%c\".", byte);
    return 0;
}

int host_name_parse(struct span text, struct host_name *out_name, struct err *err)
{
    if (text.length > 0 && text.data[text.length - 1] == '.')
        text.length--;
    if (text.length == 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "The host name is missing.");
    if (text.length > HOST_NAME_BYTES)
        return err_set(err, ERR_INVALID_ARGUMENT, "A host name has at most %d characters.",
                       HOST_NAME_BYTES);

    struct host_name name = {""};
    for (size_t i = 0; i < text.length; i++) {
        if (check_byte(text.data[i], err) < 0)
            return -1;
        name.text[i] = (char)tolower(text.data[i]);
    }
    /* Names end up in commands that we suggest, where this one would be a flag. */
    if (name.text[0] == '-')
        return err_set(err, ERR_INVALID_ARGUMENT, "A host name can't start with \"-\".");

    const char *label = name.text;
    for (;;) {
        size_t length = strcspn(label, ".");
        if (length == 0 || length > LABEL_BYTES)
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "Each part of a host name, between dots, has 1 to %d characters.",
                           LABEL_BYTES);
        if (label[length] == '\0')
            break;
        label += length + 1;
    }
    if (is_number(label))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "A host name can't end in a number. Write an address as four decimal "
                       "parts, such as 192.0.2.1.");
    *out_name = name;
    return 0;
}
