/*
 * Saving a tracker's state by its table of fields, so that the saved form does not depend on how a
 * compiler lays out the struct. Each field is a string of numbers, without the zeroes at its end.
 * Pure functions.
 */
#pragma once

#include "protocol/tracker.h"

void tracker_state_put(const struct tracker *tracker, const void *state, struct buffer *fields);
/* Fills a zeroed state. Returns false if a value is past its limit, or the fields are malformed. */
bool tracker_state_get(const struct tracker *tracker, void *state, struct record fields);
