#include "loop/async.h"

static void on_mail(struct mail *mail)
{
    struct bell *bell = CONTAINER_OF(mail, struct bell, mail);
    bell->rung = false;
    bell->on_ring(bell);
}

void bell_init(struct bell *bell, struct loop *loop, void (*on_ring)(struct bell *bell))
{
    *bell = (struct bell){.mail.run = on_mail, .loop = loop, .on_ring = on_ring};
}

void bell_ring(struct bell *bell)
{
    if (!atomic_exchange(&bell->rung, true))
        loop_post(bell->loop, &bell->mail);
}
