#include "bindings.h"
#include "operands.h"

namespace wootz::python {

void bind_products(nb::module_& module) {
  module.def("matmul", on_operands(matmul), "a"_a, "b"_a, WOOTZ_STREAM,
             "The matrix product. Leading axes are batches and broadcast, and a 1-d operand is a vector.");
  module.def(
      "addmm",
      [](nb::handle c, nb::handle first, nb::handle second, double alpha, double beta, Where s) {
        const auto [a, b] = to_operands(first, second);
        return addmm(to_operand(c, promote_types(a.dtype(), b.dtype())), a, b, alpha, beta, s);
      },
      "c"_a, "a"_a, "b"_a, "alpha"_a = 1.0, "beta"_a = 1.0, WOOTZ_STREAM,
      "`alpha * (a @ b) + beta * c`, rounded once.");
  module.def("block_masked_mm", on_operands(block_masked_mm), "a"_a, "b"_a, "block_size"_a = 64,
             "mask_out"_a = nb::none(), "mask_lhs"_a = nb::none(), "mask_rhs"_a = nb::none(), WOOTZ_STREAM,
             "`a @ b` with blocks of the result, of `a` or of `b` masked.\n\n"
             "A mask has one element for each block of 32, 64 or 128 squared. A zero skips its block; "
             "another float scales it.");
  module.def("gather_mm", on_operands(gather_mm), "a"_a, "b"_a, "lhs_indices"_a = nb::none(),
             "rhs_indices"_a = nb::none(), nb::kw_only(), "sorted_indices"_a = false, "stream"_a = nb::none(),
             "The products of the matrices that the indices pick from the flattened batches of `a` and `b`.");
  module.def("segmented_mm", on_operands(segmented_mm), "a"_a, "b"_a, "segments"_a, WOOTZ_STREAM,
             "`a[:, first:last] @ b[first:last]` for each pair in the last axis of `segments`.");
}

}  // namespace wootz::python
