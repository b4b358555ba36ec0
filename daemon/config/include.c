#include "config/include.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { FILES_MAX = 1024 };

/* What editors and package managers leave behind has another ending, or starts with a dot. */
#define PATTERN "*.conf"

struct identity {
    dev_t device;
    ino_t inode;
};

struct finder {
    struct reader *reader;
    unsigned line;
    struct texts *files;
    struct identity including, included[FILES_MAX];
    bool is_full;
};

static bool is_file(struct identity identity, const struct stat *status)
{
    return identity.device == status->st_dev && identity.inode == status->st_ino;
}

static void complain(struct finder *finder, const char *path, const char *cause)
{
    reader_complain(finder->reader, finder->line, "include", "\"%.600s\": %s", path, cause);
}

static void complain_of_errno(struct finder *finder, const char *path)
{
    int error = errno;
    if (error == ENOENT && strpbrk(path, "*?["))
        complain(finder, path, "no such file; the only pattern is FOLDER/" PATTERN);
    else if (!reader_note_shortage(finder->reader, -error))
        complain(finder, path, strerror(error));
}

/* Returns why the file cannot be added, or NULL. */
static const char *fault_of(const struct finder *finder, const struct stat *status)
{
    if (!S_ISREG(status->st_mode)) /* Opening a pipe could wait for ever. */
        return "it is not a regular file";
    if (is_file(finder->including, status))
        return "the config would include itself, in a loop";
    for (size_t i = 0; i < finder->files->count; i++)
        if (is_file(finder->included[i], status))
            return "it is included twice";
    return NULL;
}

static void add_file(struct finder *finder, const char *path)
{
    struct stat status;
    const char *fault;
    size_t index = finder->files->count;
    if ((finder->is_full = index == FILES_MAX))
        reader_complain(finder->reader, finder->line, "include",
                        "too many files: a config can include %d", FILES_MAX);
    else if (stat(path, &status) < 0)
        complain_of_errno(finder, path);
    else if ((fault = fault_of(finder, &status)))
        complain(finder, path, fault);
    else if (!reader_note_shortage(finder->reader, texts_append(finder->files, path)))
        finder->included[index] = (struct identity){status.st_dev, status.st_ino};
}

static int is_config(const struct dirent *entry)
{
    return fnmatch(PATTERN, entry->d_name, FNM_PERIOD) == 0;
}

/* Not alphasort(), whose order would change if a module set the locale. */
static int compare_names(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static void add_folder(struct finder *finder, const char *folder)
{
    struct dirent **entries;
    int count = scandir(*folder ? folder : ".", &entries, is_config, compare_names);
    if (count < 0) {
        complain_of_errno(finder, folder);
        return;
    }
    const char *slash = *folder && folder[strlen(folder) - 1] != '/' ? "/" : "";
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX + NAME_MAX + 1];
        snprintf(path, sizeof path, "%s%s%s", folder, slash, entries[i]->d_name);
        if (!finder->is_full)
            add_file(finder, path);
        free(entries[i]);
    }
    free(entries);
}

static void add(struct finder *finder, const char *written)
{
    const char *including = finder->reader->path;
    int folder_size = written[0] == '/' ? 0 : (int)(basename(including) - including);
    char path[PATH_MAX];
    struct stat status;
    if (snprintf(path, sizeof path, "%.*s%s", folder_size, including, written) >= PATH_MAX) {
        complain(finder, written, strerror(ENAMETOOLONG));
    } else if (strcmp(basename(path), PATTERN) == 0) {
        *basename(path) = '\0';
        add_folder(finder, path);
    } else if (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
        add_folder(finder, path);
    } else {
        add_file(finder, path);
    }
}

void include_find_files(struct reader *reader, unsigned line, const struct texts *include,
                        struct texts *files)
{
    struct finder finder = {.reader = reader, .line = line, .files = files};
    struct stat status;
    if (stat(reader->path, &status) == 0)
        finder.including = (struct identity){status.st_dev, status.st_ino};
    for (size_t i = 0; i < include->count && !finder.is_full; i++)
        add(&finder, include->items[i]);
}
