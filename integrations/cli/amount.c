#include "integrations/cli/amount.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/clock.h"
#include "runtime/base/macros.h"

struct amount amount_of_bytes(double bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    size_t unit = 0;
    for (; bytes >= 999.5 && unit + 1 < ARRAY_LENGTH(units); unit++)
        bytes /= (double)KIB;
    struct amount out;
    snprintf(out.text, sizeof(out.text), "%.*f %s", unit > 0 && bytes < 9.95, bytes, units[unit]);
    return out;
}

static struct amount of_ms(int64_t ms, const char *suffix)
{
    static const struct {
        const char *name;
        int64_t ms;
        int64_t least; /* below which the next unit says more */
    } units[] = {
        {"days", 86400000, 2}, {"h", 3600000, 2}, {"min", 60000, 2}, {"s", 1000, 1}, {"ms", 1, 0},
    };
    size_t unit = 0;
    while (unit + 1 < ARRAY_LENGTH(units) && ms / units[unit].ms < units[unit].least)
        unit++;
    struct amount out;
    snprintf(out.text, sizeof(out.text), "%" PRId64 " %s%s", ms / units[unit].ms, units[unit].name,
             suffix);
    return out;
}

struct amount amount_of_ms(int64_t ms)
{
    return of_ms(ms, "");
}

struct amount amount_since(const char *time)
{
    struct tm parts = {0};
    if (!time || !strptime(time, "%Y-%m-%dT%H:%M:%S", &parts))
        return (struct amount){""};
    /* A remote daemon's clock may be ahead of ours. */
    int64_t ms = clock_wall_ms() - (int64_t)timegm(&parts) * 1000;
    return ms < 1000 ? (struct amount){"now"} : of_ms(ms, " ago");
}

int amount_parse_seconds(const char *text, uint64_t max_seconds, uint64_t *out_seconds)
{
    static const struct {
        const char *suffix;
        uint64_t seconds;
    } units[] = {{"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}};

    size_t digits = strspn(text, "0123456789");
    uint64_t count = digits > 0 ? strtoull(text, NULL, 10) : 0;
    for (size_t i = 0; i < ARRAY_LENGTH(units); i++) {
        if (strcmp(text + digits, units[i].suffix) == 0 && count > 0 &&
            count <= max_seconds / units[i].seconds) {
            *out_seconds = count * units[i].seconds;
            return 0;
        }
    }
    return -1;
}
