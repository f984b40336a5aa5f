#pragma once

#include <numeric>
#include <span>

#include "core/error.h"
#include "kernel/call.h"

namespace wootz::family {

/// LAPACK's work on a batch of matrices in float32, float64 or complex64. Every matrix, going in
/// or coming out, is stored by columns: an m by n one has the shape (batch, n, m). k is min(m, n).
/// The GPU takes no Eig, and no Svd with m < n.
struct Factor {
  enum class Kind : uint8_t {
    Lu,        // L and U in one matrix; for each of k steps, the row swapped in; each row's origin
    Cholesky,  // L, from the lower triangle; what is above it stays
    Qr,        // Q, m by k; R, k by n, with rubbish below its diagonal
    Svd,       // k singular values; with `vectors`, U, m by m, and the adjoint of V, n by n
    Eigh,      // rising eigenvalues, from the lower triangle; with `vectors`, eigenvectors
    Eig,       // eigenvalues in complex64; with `vectors`, eigenvectors
    Solve,     // X, from a triangle and the right-hand sides
  };

  std::string_view name() const {
    constexpr std::string_view kNames[] = {"lu", "cholesky", "qr", "svd", "eigh", "eig", "solve_triangular"};
    return kNames[static_cast<int>(kind)];
  }
  Need need(size_t /*input*/) const { return Need::RowMajor; }
  Shape key() const {
    return {static_cast<int64_t>(kind), vectors, upper, unit,
            static_cast<int64_t>(std::hash<std::string_view>()(op))};
  }

  /// Throws unless it `holds` for matrix `index` of `count`.
  void require(bool holds, int64_t index, int64_t count, std::string_view fault) const {
    if (!holds) fail<std::runtime_error>("{}: matrix {} of {} {}", op, index, count, fault);
  }

  /// Makes LAPACK's `swaps` count from 0, and finds the `order` of rows that they lead to.
  static void order_rows(std::span<int> swaps, std::span<int> order) {
    std::iota(order.begin(), order.end(), 0);
    for (size_t i = 0; i < swaps.size(); ++i) std::swap(order[i], order[--swaps[i]]);
  }

  Kind kind;
  bool vectors = false;
  /// Which triangle a solve reads, and whether it takes the diagonal to be ones.
  bool upper = false;
  bool unit = false;
  /// What errors call it: the public op that it is a part of. A literal.
  std::string_view op;
};

/// The bytes of its input, as another dtype and shape.
struct Reinterpret {
  std::string_view name() const { return "view"; }
  Need need(size_t /*input*/) const { return Need::CopiedToOutput; }
  Shape key() const { return {}; }
};

}  // namespace wootz::family
