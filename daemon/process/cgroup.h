/* The CPU quota of a process's control groups, in cgroup v1 or v2. Any thread. */
#pragma once

/*
 * The tightest quota of the groups and of those above them, rounded up to whole CPUs; or UINT_MAX
 * if none can be read. `groups_path` is as /proc/self/cgroup, and `mounts` as /sys/fs/cgroup.
 */
unsigned cgroup_cpu_limit(const char *groups_path, const char *mounts);
