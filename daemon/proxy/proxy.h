/*
 * The proxy: the kind of channel that pairs a client with an upstream. The channel's worker only.
 *
 * One side is read only while the other has no unsent output, so a pair holds at most one read in
 * each direction. The end of a stream, clean or not, is passed on after the bytes before it.
 */
#pragma once

#include "channel/channel_ops.h"

extern const struct kind proxy_channel_ops;
