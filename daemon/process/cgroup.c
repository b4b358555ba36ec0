#include "process/cgroup.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Reads the one or two numbers of a file. Any that is missing, or is "max", comes out as 0. */
static void read_numbers(const char *mount, const char *group, const char *name,
                         long long numbers[2])
{
    char path[PATH_MAX], text[64] = "", *rest;
    bool fits = snprintf(path, sizeof path, "%s%s/%s", mount, group, name) < PATH_MAX;
    FILE *file = fits ? fopen(path, "re") : NULL;
    if (file) {
        if (!fgets(text, sizeof text, file))
            text[0] = '\0';
        fclose(file);
    }
    numbers[0] = strtoll(text, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

static unsigned read_limit(const char *mount, const char *group, bool is_v2)
{
    long long first[2], second[2];
    read_numbers(mount, group, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", first);
    if (!is_v2)
        read_numbers(mount, group, "cpu.cfs_period_us", second);
    long long quota_us = first[0], period_us = is_v2 ? first[1] : second[0];
    if (quota_us <= 0 || period_us <= 0)
        return UINT_MAX;
    return (unsigned)MIN((quota_us - 1) / period_us + 1, UINT_MAX);
}

/* A container may see its own group at the top of the mount, whatever that group's path is. */
static unsigned read_limits_upwards(const char *mounts, char *group, bool is_v2)
{
    char mount[PATH_MAX];
    snprintf(mount, sizeof mount, "%s%s", mounts, is_v2 ? "" : "/cpu");
    unsigned limit = UINT_MAX;
    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        *end = '\0';
        unsigned own = read_limit(mount, group, is_v2);
        limit = MIN(limit, own);
    }
    return limit;
}

static bool lists_cpu(char *controllers)
{
    while (controllers)
        if (strcmp(strsep(&controllers, ","), "cpu") == 0)
            return true;
    return false;
}

unsigned cgroup_cpu_limit(const char *groups_path, const char *mounts)
{
    unsigned limit = UINT_MAX;
    FILE *groups = fopen(groups_path, "re");
    if (!groups)
        return limit;

    /* Each line is "ID:CONTROLLERS:PATH", and that of v2 lists no controllers. */
    for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        bool is_v2 = group && !*controllers;
        if (is_v2 || (group && lists_cpu(controllers))) {
            unsigned own = read_limits_upwards(mounts, group, is_v2);
            limit = MIN(limit, own);
        }
    }
    fclose(groups);
    return limit;
}
