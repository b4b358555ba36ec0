/* Each time lulld has looked at the length of an accept queue, one more client joins it. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static void join_queue(int listener)
{
    struct sockaddr_in address;
    int client = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) < 0 ||
        connect(client, (struct sockaddr *)&address, sizeof address) < 0)
        abort();
    close(client);
}

static int look_then_join(int fd, int level, int name, void *value, socklen_t *size)
{
    int result = (int)syscall(SYS_getsockopt, fd, level, name, value, size);
    if (result == 0 && level == IPPROTO_TCP && name == TCP_INFO &&
        ((struct tcp_info *)value)->tcpi_state == TCP_LISTEN)
        join_queue(fd);
    return result;
}

__typeof__(getsockopt) getsockopt __attribute__((alias("look_then_join")));
