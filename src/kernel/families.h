#pragma once

#include <variant>

#include "kernel/families/attention.h"
#include "kernel/families/collective.h"
#include "kernel/families/convolution.h"
#include "kernel/families/custom.h"
#include "kernel/families/fourier.h"
#include "kernel/families/linalg.h"
#include "kernel/families/quantize.h"
#include "kernel/families/scan.h"
#include "kernel/families/scatter.h"
#include "kernel/families/sort.h"

namespace wootz {

/// Each family is a struct of parameters, with:
/// - `name()`, for people to read;
/// - `need(input)`, how it takes that input;
/// - `key()`, its parameters as words.
///
/// A back end implements one function for each: `cpu::make_kernel` and `cuda::make_recipe`.
struct Family {
  std::variant<family::Scan, family::Sort, family::Search, family::Scatter, family::Nonzero, family::Fourier,
               family::Convolution, family::Attention, family::Dequantize, family::Hadamard, family::Factor,
               family::Reinterpret, family::Custom, family::Collective>
      parameters;
};

}  // namespace wootz
