/* herald.c, as a module that keeps state. */
#define HERALD_KEEPS_STATE
#include "herald.c" /* NOLINT(bugprone-suspicious-include) */
