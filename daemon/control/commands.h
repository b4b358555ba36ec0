/* What each of lullctl's commands does. On a connection's thread. */
#pragma once

#include "control/control.h"

control_command commands_run;
