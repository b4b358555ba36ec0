/* lull_watch(). One worker's thread only. */
#pragma once

#include "module/handles.h"

/* Forgets the loop's watches. Safe to repeat. */
void watches_free(struct module_loop *loop);
