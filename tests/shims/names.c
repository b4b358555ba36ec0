/*
 * Resolves names from a folder, $TEST_NAMES, and never asks a name server. The file called like a
 * name holds its addresses. With no such file the name is unknown, and a FIFO blocks the look-up.
 */
#include <dlfcn.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

typedef int resolver(const char *, const char *, const struct addrinfo *, struct addrinfo **);

static int look_up(const char *name, const char *port, const struct addrinfo *hints,
                   struct addrinfo **found)
{
    resolver *real = (resolver *)dlsym(RTLD_NEXT, "getaddrinfo");
    struct addrinfo numeric = {.ai_socktype = hints->ai_socktype, .ai_flags = AI_NUMERICHOST};
    char path[PATH_MAX], address[64];
    snprintf(path, sizeof path, "%s/%s", getenv("TEST_NAMES"), name);
    FILE *file = fopen(path, "re");
    if (!file)
        return EAI_NONAME;

    struct addrinfo **end = found;
    while (fscanf(file, "%63s", address) == 1 && real(address, port, &numeric, end) == 0)
        end = &(*end)->ai_next;
    fclose(file);
    return end == found ? EAI_NONAME : 0;
}

resolver getaddrinfo __attribute__((alias("look_up")));
