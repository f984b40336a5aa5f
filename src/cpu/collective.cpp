// Collectives on the CPU. MPI only moves bytes: its own sums have no half types, and no fixed order.

#include "kernel/collective.h"

#include <algorithm>
#include <cstring>

#include "core/dtype.h"
#include "core/util.h"
#include "cpu/kernels.h"
#include "cpu/tensors.h"

namespace wootz::cpu {
namespace {

using family::Collective;
using enum Collective::Kind;

int64_t bytes_of(const Tensor& tensor) {
  return element_count(tensor.shape) * static_cast<int64_t>(size_of(tensor.dtype));
}

std::span<char> range(char* start, int64_t bytes) { return {start, static_cast<size_t>(bytes)}; }

class Communication : public CpuKernel {
 public:
  Communication(const Collective& collective, const CallKernel& call)
      : collective_(collective),
        messenger_(messenger_for(collective, call, Device::cpu)),
        input_(call.inputs[0]),
        output_(call.outputs[0]),
        rank_(collective.team->rank),
        size_(collective.team->size()) {}

  std::string listing() const override { return std::string(collective_.name()) + " over MPI\n"; }

 protected:
  const Collective collective_;
  const Messenger messenger_;
  const Tensor input_, output_;
  const int rank_, size_;
};

/// The collectives that compute nothing.
class Move final : public Communication {
 public:
  using Communication::Communication;

  void run(const Arguments& arguments) const override {
    char* out = address_of(output_, arguments);
    if (collective_.kind == Send) return messenger_.send(collective_.peer, range(out, bytes_of(output_)));
    if (collective_.kind == Receive)
      return messenger_.receive(collective_.peer, range(out, bytes_of(output_)));
    char* in = address_of(input_, arguments);
    const int64_t share = bytes_of(output_) / size_;
    const int64_t stride = collective_.kind == Deal ? share : 0;
    for (int64_t at = 0; at < share; at += Messenger::kMostBytes) {
      const int64_t bytes = std::min(share - at, Messenger::kMostBytes);
      messenger_.exchange([&](int rank) -> Messenger::Parcel {
        return {range(in + rank * stride + at, bytes), range(out + rank * share + at, bytes)};
      });
    }
    std::memcpy(out + rank_ * share, in + rank_ * stride, share);
  }
};

/// Each rank adds up one share of the elements, in the order of the ranks, and for an `all_sum` hands the
/// totals round. That goes piece by piece, so that what arrives is still in cache when it is added, and so
/// are the totals when they leave.
class Summation final : public Communication {
 public:
  Summation(const Collective& collective, const CallKernel& call)
      : Communication(collective, call),
        dtype_(input_.dtype == complex64 ? float32 : input_.dtype),
        item_(static_cast<int64_t>(size_of(dtype_))),
        count_(bytes_of(input_) / item_) {
    // Up to this much traffic, it is quicker for every rank to add everything than to have a second round.
    constexpr int64_t kOneRoundBytes = 32 << 10;
    // What a rank receives in one round: half of an L2 cache. A smaller message would not fill a network.
    constexpr int64_t kRoundBytes = 512 << 10, kLeastPieceBytes = 128 << 10;
    // Pieces start on cache lines.
    constexpr int64_t kAlignment = 64;
    const bool repeats = collective.kind == Sum && bytes_of(input_) * (size_ - 1) <= kOneRoundBytes;
    hands_round_ = collective.kind == Sum && !repeats;
    share_ = repeats ? count_ : hands_round_ ? round_up(ceil_div(count_, size_), kAlignment) : count_ / size_;
    stride_ = repeats ? 0 : share_;
    const int64_t piece_bytes = std::max(kRoundBytes / std::max(size_ - 1, 1), kLeastPieceBytes);
    piece_ = round_up(std::min(share_, piece_bytes / item_), kAlignment);
    const int64_t own = length_of(rank_);
    if (own >= piece_) add_whole_ = make_kernel(adder(piece_), false);
    if (own % piece_ > 0) add_rest_ = make_kernel(adder(own % piece_), false);
  }

  size_t workspace_bytes() const override { return size_ * piece_ * item_; }

  void run(const Arguments& arguments) const override {
    char *in = address_of(input_, arguments), *out = address_of(output_, arguments);
    for (int64_t at = 0; at < share_; at += piece_) {
      const auto piece_in = [&](char* whole, int rank) {
        const int64_t length = std::clamp<int64_t>(length_of(rank) - at, 0, piece_);
        return length > 0 ? range(whole + (rank * stride_ + at) * item_, length * item_) : std::span<char>();
      };
      const int64_t bytes = std::ssize(piece_in(in, rank_));
      messenger_.exchange([&](int rank) -> Messenger::Parcel {
        return {piece_in(in, rank), range(arguments.workspace + rank * piece_ * item_, bytes)};
      });
      if (bytes > 0) {
        char* const buffers[] = {arguments.buffers[input_.buffer] + at * item_, arguments.workspace,
                                 out + at * item_};
        (bytes == piece_ * item_ ? add_whole_ : add_rest_)->run({buffers, {}, nullptr});
      }
      if (!hands_round_) continue;
      messenger_.exchange(
          [&](int rank) -> Messenger::Parcel { return {piece_in(out, rank_), piece_in(out, rank)}; });
    }
  }

 private:
  /// The last shares may be short, or empty.
  int64_t length_of(int rank) const { return std::clamp<int64_t>(count_ - rank * stride_, 0, share_); }

  /// The map that adds a piece of this rank's input to those in the workspace.
  FusedKernel adder(int64_t length) const {
    enum Buffers : uint8_t { kInput, kWorkspace, kOutput };
    FusedKernel kernel{{length}, 1, {{1}}};
    const auto append = [&](const Instruction& instruction) {
      kernel.code.push_back(instruction);
      return static_cast<int>(kernel.code.size()) - 1;
    };
    const auto apply = [&](Op op, Dtype dtype, int a, int b = -1) {
      return append({.kind = Instruction::Kind::Apply, .dtype = dtype, .op = op, .args = {a, b, -1}});
    };
    const auto cast = [&](int value, Dtype to) {
      return kernel.code[value].dtype == to ? value : apply(Op::Cast, to, value);
    };
    const int64_t start = rank_ * stride_;
    const int64_t input_offset = input_.layout.offset * static_cast<int64_t>(size_of(input_.dtype)) / item_;
    const Dtype wide = widened(dtype_);
    int total = -1;
    for (int rank = 0; rank < size_; ++rank) {
      const Access from =
          rank == rank_ ? Access{kInput, 0, input_offset + start} : Access{kWorkspace, 0, rank * piece_};
      const int term = cast(append({.kind = Instruction::Kind::Load, .dtype = dtype_, .access = from}), wide);
      total = rank == 0 ? term : apply(Op::Add, wide, total, term);
    }
    kernel.stores.push_back({cast(total, dtype_), {kOutput, 0, hands_round_ ? start : 0}});
    return kernel;
  }

  const Dtype dtype_;
  const int64_t item_, count_;
  bool hands_round_;
  /// In elements. The shares start `stride_` apart, which is 0 if each is the whole.
  int64_t share_, stride_, piece_;
  std::unique_ptr<CpuKernel> add_whole_, add_rest_;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const Collective& family, const CallKernel& call) {
  if (family.kind == Sum || family.kind == Scatter) return std::make_unique<Summation>(family, call);
  return std::make_unique<Move>(family, call);
}

}  // namespace wootz::cpu
