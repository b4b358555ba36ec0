/* CPU quotas, read from made-up control groups. */
#include "unit.h"

#include <ftw.h>
#include <limits.h>
#include <sys/stat.h>

#include "process/cgroup.h"

static void write_file(const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", name);
    for (char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static unsigned limit_of(const char *groups)
{
    write_file("groups", groups);
    return cgroup_cpu_limit("groups", ".");
}

static int enter_folder(void **folder)
{
    *folder = strdup("/tmp/lulld-cgroup-XXXXXX");
    return *folder && mkdtemp(*folder) ? chdir(*folder) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static int remove_folder(void **folder)
{
    int result = nftw(*folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*folder);
    return result;
}

TEST(in_v2_the_tightest_quota_on_the_way_up_counts)
{
    write_file("a/cpu.max", "150000 100000\n");
    write_file("a/b:c/cpu.max", "max 100000\n");
    write_file("a/b:c/wide/cpu.max", "800000 100000\n");
    write_file("a/b:c/narrow/cpu.max", "1000 100000\n");
    assert_int_equal(limit_of("0::/\n"), UINT_MAX);
    assert_int_equal(limit_of("0::/a/b:c/wide\n"), 2);
    assert_int_equal(limit_of("0::/a/b:c/narrow\n"), 1);

    write_file("cpu.max", "300000 100000\n");
    assert_int_equal(limit_of("0::/\n"), 3);
}

TEST(in_v1_only_the_cpu_controller_counts)
{
    write_file("cpu/a/cpu.cfs_quota_us", "100000\n");
    write_file("cpu/a/cpu.cfs_period_us", "50000\n");
    write_file("cpu/a/b/cpu.cfs_quota_us", "-1\n");
    write_file("cpu/a/b/cpu.cfs_period_us", "100000\n");
    assert_int_equal(limit_of("3:cpuset:/\n2:cpuacct,cpu:/a/b\n0::/\n"), 2);
    assert_int_equal(limit_of("3:cpuset:/a\n2:cpu:/\n1:cpuacct:/a\nnonsense\n"), UINT_MAX);
    assert_int_equal(cgroup_cpu_limit("absent", "."), UINT_MAX);

    write_file("cpu/cpu.cfs_quota_us", "400000\n");
    write_file("cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(limit_of("2:cpu,cpuacct:/docker/not-mounted-here\n"), 4);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_folder, remove_folder)

TEST_MAIN(IN_FOLDER(in_v2_the_tightest_quota_on_the_way_up_counts),
          IN_FOLDER(in_v1_only_the_cpu_controller_counts))
