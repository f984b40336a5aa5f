#include "cpu/sort/counting.h"

#include <cstring>

#include "core/util.h"
#include "cpu/tensors.h"
#include "cpu/threads.h"
#include "kernel/families/sort.h"

namespace wootz::cpu {
namespace {

constexpr int kValues = 256;
constexpr int64_t kElementsPerTask = 1 << 15;

using Counts = std::array<int64_t, kValues>;

class CountingSort final : public CpuKernel {
 public:
  CountingSort(const family::Sort& family, const CallKernel& call)
      : in_(call.inputs[0]),
        out_(call.outputs[0]),
        positions_(family.positions),
        sign_(static_cast<int>(family::KeyFormat(in_.dtype).sign)),
        rows_(in_.shape[0]),
        length_(in_.shape[1]),
        pieces_(std::clamp<int64_t>(length_ / kElementsPerTask, 1, ceil_div(thread_count(), rows_))) {}

  void run(const Arguments& arguments) const override {
    const auto sort_row = [&](int64_t row, std::span<Counts> counts) {
      const auto* in =
          reinterpret_cast<const uint8_t*>(address_of(in_, arguments)) + row * in_.layout.strides[0];
      char* out = address_of(out_, arguments) + row * length_ * size_of(out_.dtype);
      each_piece([&](int64_t piece, int64_t first, int64_t last) {
        Counts& own = counts[piece];
        own.fill(0);
        for (int64_t i = first; i < last; ++i) ++own[in[i]];
      });
      // Each count becomes the place of the first element that it counts.
      int64_t end = 0;
      for (int key = 0; key < kValues; ++key) {
        const int64_t start = end;
        for (Counts& each : counts) end += std::exchange(each[key ^ sign_], end);
        if (!positions_ && end > start) std::memset(out + start, key ^ sign_, end - start);
      }
      if (!positions_) return;
      each_piece([&](int64_t piece, int64_t first, int64_t last) {
        size_of(out_.dtype) == 4 ? place(reinterpret_cast<uint32_t*>(out), in, first, last, counts[piece])
                                 : place(reinterpret_cast<uint64_t*>(out), in, first, last, counts[piece]);
      });
    };
    const int64_t per_task = pieces_ > 1 ? rows_ : ceil_div(kElementsPerTask, length_);
    parallel_for(ceil_div(rows_, per_task), [&](int64_t task) {
      std::vector<Counts> counts(pieces_);
      for (int64_t row = task * per_task; row < std::min(rows_, (task + 1) * per_task); ++row)
        sort_row(row, counts);
    });
  }

  std::string listing() const override { return "  by counting\n"; }

 private:
  template <class Visit>
  void each_piece(const Visit& visit) const {
    parallel_for(pieces_, [&](int64_t piece) {
      visit(piece, length_ * piece / pieces_, length_ * (piece + 1) / pieces_);
    });
  }

  template <class Position>
  void place(Position* out, const uint8_t* in, int64_t first, int64_t last, Counts& next) const {
    // Shared memory may have changed since it was counted.
    const int64_t end = length_ - 1;
    for (int64_t i = first; i < last; ++i) out[std::min(next[in[i]]++, end)] = static_cast<Position>(i);
  }

  Tensor in_, out_;
  bool positions_;
  int sign_;
  int64_t rows_, length_;
  /// With too few rows for the threads, each is cut into this many.
  int64_t pieces_;
};

}  // namespace

std::unique_ptr<CpuKernel> counting_sort(const family::Sort& family, const CallKernel& call) {
  if (size_of(call.inputs[0].dtype) != 1 || call.inputs[0].shape[1] < kValues) return nullptr;
  return std::make_unique<CountingSort>(family, call);
}

}  // namespace wootz::cpu
