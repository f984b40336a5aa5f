#include "wootz/linalg.h"

#include <nanobind/stl/tuple.h>

#include "bindings.h"
#include "operands.h"

namespace wootz::python {

void bind_linalg(nb::module_& core) {
  using namespace linalg;
  nb::module_ module = core.def_submodule("linalg",
                                          "Linear algebra on the last two axes. A matrix that is singular "
                                          "where it must not be raises RuntimeError at evaluation.");
  module.def(
      "norm", linalg::norm, "a"_a, "ord"_a = nb::none(), "axis"_a = nb::none(), "keepdims"_a = false,
      WOOTZ_STREAM,
      "A vector norm over one axis, or a matrix norm over two. By default, the root of the sum of squares.");
  core.attr("matrix_norm") = module.attr("norm");
  module.def("cross", on_operands(cross), "a"_a, "b"_a, "axis"_a = -1, WOOTZ_STREAM,
             "The cross product of vectors of 2 or 3 elements.");
  module.def("lu", lu, "a"_a, WOOTZ_STREAM, "`(p, L, U)`, such that `a == L[p] @ U`.");
  module.def("lu_factor", lu_factor, "a"_a, WOOTZ_STREAM,
             "L and U in one matrix, and the row that each step swapped in.");
  module.def(
      "cholesky", cholesky, "a"_a, "upper"_a = false, WOOTZ_STREAM,
      "The lower or upper Cholesky factor of a positive definite matrix, of which it reads that triangle.");
  module.def("qr", qr, "a"_a, WOOTZ_STREAM, "`(Q, R)`, where Q has no more columns than rows.");
  module.def(
      "svd",
      [](const array& a, bool vectors, Where s) {
        return vectors ? nb::cast(svd(a, s)) : nb::cast(svdvals(a, s));
      },
      "a"_a, "compute_uv"_a = true, WOOTZ_STREAM,
      "`(U, S, Vt)` with square U and Vt, or the singular values S alone.");
  module.def("eigh", eigh, "a"_a, "UPLO"_a = "L", WOOTZ_STREAM,
             "The rising eigenvalues, and the eigenvectors as columns, of a Hermitian matrix given by one "
             "triangle.");
  module.def("eigvalsh", eigvalsh, "a"_a, "UPLO"_a = "L", WOOTZ_STREAM, "The eigenvalues that `eigh` gives.");
  module.def("eig", eig, "a"_a, WOOTZ_STREAM,
             "The eigenvalues, and the eigenvectors as columns, in complex64.");
  module.def("eigvals", eigvals, "a"_a, WOOTZ_STREAM, "The eigenvalues that `eig` gives.");
  module.def("solve", on_operands(solve), "a"_a, "b"_a, WOOTZ_STREAM,
             "`x` such that `a @ x == b`, for one vector or for matrices `b`.");
  module.def("solve_triangular", on_operands(solve_triangular), "a"_a, "b"_a, nb::kw_only(),
             "upper"_a = false, "stream"_a = nb::none(),
             "`solve` for the lower or the upper triangle of `a`.");
  module.def("inv", inv, "a"_a, WOOTZ_STREAM, "The inverse.");
  module.def("tri_inv", tri_inv, "a"_a, "upper"_a = false, WOOTZ_STREAM,
             "The inverse of the lower or the upper triangle.");
  module.def("cholesky_inv", cholesky_inv, "a"_a, "upper"_a = false, WOOTZ_STREAM,
             "The inverse of the matrix whose Cholesky factor is `a`.");
  module.def("pinv", pinv, "a"_a, WOOTZ_STREAM,
             "The pseudo-inverse. Singular values within rounding of zero count as zero.");
  module.def("det", det, "a"_a, WOOTZ_STREAM, "The determinant.");
  module.def("slogdet", slogdet, "a"_a, WOOTZ_STREAM,
             "The determinant's sign, and the logarithm of its magnitude.");
}

}  // namespace wootz::python
