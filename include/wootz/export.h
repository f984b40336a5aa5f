#pragma once

#include "wootz/ops.h"
