#pragma once

#include "wootz/array.h"
#include "wootz/device.h"
#include "wootz/dtype.h"
#include "wootz/eval.h"
#include "wootz/memory.h"
#include "wootz/operators.h"
#include "wootz/ops.h"
#include "wootz/shape.h"
#include "wootz/sharing.h"
