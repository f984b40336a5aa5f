// Chooses who makes a product, and adds the launches that go around it.

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "core/dtype.h"
#include "core/error.h"
#include "core/util.h"
#include "cuda/gemm/bias.h"
#include "cuda/gemm/library_product.h"
#include "cuda/gemm/problem.h"
#include "cuda/gemm/quantized_gemv.h"
#include "cuda/launches.h"
#include "cuda/quantize.h"
#include "cuda/staging.h"

namespace wootz::cuda {
namespace {

using Kind = Instruction::Kind;

// The widths of tile in which the sm_90a GEMM can decode.
constexpr std::array<int64_t, 6> kDecodingColumns{kHopperColumns, 224, 192, 160, 128, 64};

enum class Forced : uint8_t { Nothing, Own, Portable };

Forced forced_kernel() {
  const char* setting = std::getenv("WOOTZ_GEMM");
  const std::string_view name = setting != nullptr ? setting : "";
  if (!name.empty() && name != "own" && name != "portable")
    fail("WOOTZ_GEMM must be 'own' or 'portable', got '{}'", name);
  return name.empty() ? Forced::Nothing : name == "own" ? Forced::Own : Forced::Portable;
}

class Chooser {
 public:
  Chooser(const MatmulKernel& kernel, const Target& target)
      : kernel_(kernel),
        target_(target),
        forced_(forced_kernel()),
        item_(static_cast<int64_t>(size_of(kernel.a.dtype))),
        hopper_(target.is_hopper() && forced_ != Forced::Portable) {
    if (kernel.a_index || kernel.b_index || kernel.segments) recipe_.checks = kernel.name();
  }

  Recipe choose() && {
    if (kernel_.quantized && should_decode_first()) decode_first();
    const bool library_can = !kernel_.masked() && recipe_.checks.empty();
    const bool ours_must = !library_can || forced_ != Forced::Nothing;
    if (kernel_.a.dtype == complex64) {
      by_library();
    } else if (should_group()) {
      by_groups();
    } else if (kernel_.quantized) {
      by_decoding();
    } else if (std::min(kernel_.m, kernel_.n) <= kMaxVectors && !kernel_.segments &&
               (ours_must || our_gemv_is_faster())) {
      by_vectors();
    } else {
      const bool realigned = hopper_ && realign();
      ours_must || realigned || ours_is_faster() ? by_tiles() : by_library();
    }
    return std::move(recipe_);
  }

 private:
  int64_t reserve(int64_t bytes) { return reserve_workspace(recipe_, bytes); }

  /// An access to new row-major workspace for the whole result, `copies` times over.
  Access reserve_result(Dtype dtype, int64_t copies = 1) {
    const auto item = static_cast<int64_t>(size_of(dtype));
    return {kWorkspaceBuffer, 0,
            reserve(copies * kernel_.batch_count() * kernel_.m * kernel_.n * item) / item};
  }

  void add(const FusedKernel& kernel) {
    recipe_.launches.push_back(fused_launch(kernel, recipe_.workspace_bytes));
  }

  /// p is cut finest, which suits a mask, and has the fewest values in a tile to decode.
  bool swaps() const { return kernel_.quantized || (kernel_.mask_rhs && !kernel_.mask_lhs); }
  int64_t tiles(int64_t tile_columns) const {
    return kernel_.batch_count() * ceil_div(swaps() ? kernel_.n : kernel_.m, kTileRows) *
           ceil_div(swaps() ? kernel_.m : kernel_.n, tile_columns);
  }

  /// The tensor cores wait while our epilogue runs. That pays only if it is short, and if the library
  /// could not do its first steps.
  bool has_light_epilogue() const {
    constexpr int kMostWork = 16;
    int work = 0;
    for (const Instruction& each : kernel_.epilogue.code)
      work += each.kind == Kind::Apply ? info(each.op).cost : 0;
    MatmulKernel without_bias = kernel_;
    return !kernel_.stores_product() && work <= kMostWork && !take_bias(without_bias);
  }

  bool ours_is_faster() const {
    // The library is called once for each index of every batch axis but the last.
    constexpr int64_t kMostCalls = 4;
    if (kernel_.batch.size() > 1 && kernel_.batch_count() / kernel_.batch.back() > kMostCalls &&
        tiles(kPortableColumns) * kMostCalls < kProcessors * kernel_.batch_count())
      return true;
    if (!takes_hopper(Problem(kernel_, false))) return false;
    // With a long k a separate epilogue costs little, and a result of few tiles is bound by memory.
    constexpr int64_t kLongDepth = 4096, kVeryLongDepth = 1 << 16;
    const int64_t count = tiles(kHopperColumns);
    return (has_light_epilogue() && count >= kProcessors && kernel_.k <= kLongDepth &&
            std::min(kernel_.m, kernel_.n) >= kHopperColumns) ||
           (count <= 4 && kernel_.k >= kVeryLongDepth);
  }

  void by_library() {
    // What cuBLAS asks for, to have all its algorithms, on Hopper and later.
    constexpr int64_t kScratchBytes = int64_t{32} << 20;
    const std::optional<Access> bias = take_bias(kernel_);
    std::vector<Store>& stores = kernel_.epilogue.stores;
    const auto direct = std::ranges::find(
        stores, Kind::Product, [&](const Store& each) { return kernel_.epilogue.code[each.value].kind; });
    const Access out = direct != stores.end() ? direct->access : reserve_result(kernel_.product_dtype);
    const LibraryProduct product{kernel_, out, reserve(kScratchBytes), kScratchBytes, bias};
    recipe_.library_steps.push_back(
        {"cuBLASLt", recipe_.launches.size(), [=] { return prepare_product(product); }});
    if (direct != stores.end()) stores.erase(direct);
    if (!stores.empty()) add(detached_epilogue(kernel_, out, kernel_.product_dtype, 1));
  }

  /// Tensor cores are several times faster on aligned lines, which is worth a copy in a large product.
  /// Returns whether any lines were unaligned, the result's too: cuBLAS would then use an older kernel.
  bool realign() {
    constexpr int64_t kWorthCopying = 512;
    if (!is_half(kernel_.a.dtype) || !recipe_.checks.empty() ||
        std::min(kernel_.m, kernel_.n) < kWorthCopying)
      return false;
    const Problem problem(kernel_, false);
    const size_t rank = problem.rank(), earlier = recipe_.launches.size();
    for (auto [side, matrix] : {std::pair{&problem.p, &kernel_.a}, {&problem.q, &kernel_.b}}) {
      if (side->aligned(rank)) continue;
      // The copy keeps the operand's order, with each line padded to a whole sector.
      constexpr int64_t kLineMultiple = 64;
      Shape shape = kernel_.batch;
      for (size_t axis = 0; axis < rank; ++axis)
        shape[axis] = matrix->layout.strides[axis] == 0 ? 1 : shape[axis];
      shape.push_back(side->along_k() ? side->rows : kernel_.k);
      shape.push_back(side->along_k() ? kernel_.k : side->rows);
      Shape padded = shape;
      padded.back() = round_up(shape.back(), kLineMultiple);
      Strides from = matrix->layout.strides;
      Strides to = broadcast_strides(padded, padded);
      to[rank] = padded.back();
      const bool turned = from.back() != 1;
      if (turned) std::swap(from[rank], from[rank + 1]);
      const int64_t offset = reserve(element_count(padded) * item_) / item_;
      recipe_.launches.push_back(copy_launch(shape, {kWorkspaceBuffer, matrix->dtype, {to, offset}},
                                             {matrix->buffer, matrix->dtype, {from, matrix->layout.offset}}));
      if (turned) std::swap(to[rank], to[rank + 1]);
      *matrix = {kWorkspaceBuffer, matrix->dtype, {to, offset}};
    }
    constexpr int64_t kAlignedBytes = 16;
    return recipe_.launches.size() > earlier || kernel_.n * item_ % kAlignedBytes != 0;
  }

  /// Launches the product whole, or in `splits` parts of k that a second kernel adds up in order.
  template <class MakeLaunch>
  void launch_split(bool swapped, int64_t splits, MakeLaunch make_launch) {
    // A multiple of every block of a mask.
    constexpr int64_t kDepthMultiple = 128;
    const int64_t depth = round_up(ceil_div(kernel_.k, splits), kDepthMultiple);
    splits = ceil_div(kernel_.k, depth);
    if (splits == 1) return recipe_.launches.push_back(make_launch(Problem(kernel_, swapped)));

    MatmulKernel parts = kernel_;
    for (Strides* each : parts.operand_strides()) each->insert_at(0, 0);
    parts.batch.insert_at(0, splits);
    Shape shape = kernel_.epilogue.shape;
    shape.insert_at(0, splits);
    parts.product_dtype = widened(kernel_.a.dtype);
    const Access partial = reserve_result(parts.product_dtype, splits);
    parts.epilogue = storing_epilogue(shape, parts.product_dtype, partial);
    recipe_.launches.push_back(make_launch(Problem(parts, swapped, depth)));
    add(detached_epilogue(kernel_, partial, parts.product_dtype, splits));
  }

  /// The GEMV's matrix is b.
  bool gemv_swaps() const {
    return kernel_.n > kMaxVectors || (kernel_.m <= kMaxVectors && kernel_.column_stride(kernel_.a) != 1);
  }

  bool our_gemv_is_faster() const {
    // A tiny matrix cannot occupy a block. In a large one, loads of single elements cannot keep memory busy.
    constexpr int64_t kTiny = 1 << 12, kLarge = 1 << 22;
    const int64_t elements = std::max(kernel_.m, kernel_.n) * kernel_.k;
    const bool starved = elements >= kLarge && std::min(kernel_.m, kernel_.n) == 1 && item_ < 8 &&
                         gemv_width(Problem(kernel_, gemv_swaps())) == 1;
    return elements >= kTiny && !starved;
  }

  void by_vectors() {
    const bool swapped = gemv_swaps();
    const Problem problem(kernel_, swapped);
    const int64_t blocks = kernel_.batch_count() * ceil_div(problem.p.rows, gemv_rows(problem));
    // Each block should have this much of the matrix to read, and one thread's sum should not be too long.
    constexpr int64_t kBlockBytes = 32 << 10, kLongestDepth = 1 << 16;
    const int64_t to_fill =
        std::min(8 * kProcessors / blocks, kernel_.k * gemv_rows(problem) * item_ / kBlockBytes);
    const int64_t longest = kernel_.masked() ? kMaxGemvBlocks * kernel_.block_size : kLongestDepth;
    launch_split(swapped, std::max(to_fill, ceil_div(kernel_.k, longest)), gemv_launch);
  }

  bool takes_hopper(const Problem& problem) const { return hopper_ && suits_hopper(problem); }
  Launch tile_launch(const Problem& problem) const {
    return takes_hopper(problem) ? hopper_launch(problem, hopper_columns_, target_)
                                 : portable_launch(problem);
  }

  /// Into how many parts of k to cut a product whose tiles could all run `to_fill` times over.
  int64_t splits_for(int64_t to_fill) const {
    // A shorter part would spend more on its partial sums than on its products.
    constexpr int64_t kShortestDepth = 512;
    return std::max<int64_t>(std::min(to_fill, kernel_.k / kShortestDepth), 1);
  }

  void by_tiles() {
    const int64_t to_fill = takes_hopper(Problem(kernel_, swaps()))
                                ? kProcessors / tiles(hopper_columns_)
                                : 2 * kProcessors / tiles(kPortableColumns);
    launch_split(swaps(), splits_for(to_fill), [&](const Problem& problem) { return tile_launch(problem); });
  }

  bool takes_codes(const Problem& problem) const {
    return takes_hopper(problem) && decodes_in_registers(problem);
  }

  /// With many rows, one pass over the matrix costs less than decoding through shared memory does, or
  /// than decoding in registers with tiles that fit badly.
  bool should_decode_first() const {
    constexpr int64_t kMostBytes = 256 << 20;
    const Problem problem(kernel_, true);
    const int64_t least_rows = !is_half(kernel_.a.dtype) ? 128 : takes_hopper(problem) ? 1024 : 512;
    return kernel_.batch.empty() && !kernel_.b_index && forced_ == Forced::Nothing &&
           kernel_.m >= least_rows && kernel_.k * kernel_.n * item_ <= kMostBytes &&
           (!takes_codes(problem) || time_decoded() < time_with(fastest_columns()));
  }

  void decode_first() {
    const int64_t count = kernel_.k * kernel_.n;
    kernel_.b.buffer = kWorkspaceBuffer;
    kernel_.b.layout.offset = reserve(count * item_) / item_;
    recipe_.launches.push_back(
        decoding_launch(*std::exchange(kernel_.quantized, std::nullopt), count, kernel_.b, false));
  }

  /// Narrow tiles waste fewer columns and fill the GPU sooner, but each decodes the matrix again. This
  /// estimates the time, in multiplications of one row of a tile, with constants fitted on an H100.
  int64_t time_with(int64_t columns) const {
    constexpr int64_t kDecoding = 160, kSecondLaunch = 100'000, kPartialSumsAtOnce = 10;
    const int64_t splits = splits_for(kProcessors / tiles(columns));
    const int64_t sums = splits * kernel_.batch_count() * kernel_.m * kernel_.n;
    // Clusters take their tiles in pairs, one above the other.
    const int64_t down = ceil_div(kernel_.n, kTileRows),
                  places = tiles(columns) / down * round_up(down, down > 8 ? 2 : 1);
    return ceil_div(places, kProcessors) * kernel_.k / splits * (columns + kDecoding) +
           (splits > 1 ? kSecondLaunch + sums / kPartialSumsAtOnce : 0);
  }

  int64_t fastest_columns() const {
    return std::ranges::min(kDecodingColumns, {}, [&](int64_t columns) { return time_with(columns); });
  }

  /// The same estimate for a pass that decodes the matrix, and a dense product at 700 TFLOP/s.
  int64_t time_decoded() const {
    constexpr int64_t kDecodedAtOnce = 39, kProductsAtOnce = 11'300;
    return kernel_.k * kernel_.n / kDecodedAtOnce + kernel_.k * kernel_.n / kProductsAtOnce * kernel_.m;
  }

  void by_decoding() {
    const Problem whole(kernel_, true);
    const auto tiling = choose_quantized_tiling(whole, kernel_.m, kernel_.batch_count(), takes_codes(whole));
    if (!tiling) {
      hopper_columns_ = fastest_columns();
      return by_tiles();
    }
    launch_split(true, tiling->splits,
                 [&](const Problem& problem) { return quantized_gemv_launch(problem, *tiling); });
  }

  /// Many small products that share few matrices, as in a mixture of experts.
  bool should_group() const {
    if (!kernel_.b_index || kernel_.column_stride(kernel_.a) != 1 || kernel_.m >= kTileRows) return false;
    const int64_t matrices = kernel_.b_index->axis_size;
    return matrices <= kMaxGroups && kernel_.batch_count() >= 2 * matrices &&
           kernel_.batch_count() > kMaxVectors && kernel_.batch_count() <= INT32_MAX;
  }

  void by_groups() {
    // Room for 64-bit indices: a tile takes three, and so does the header at most.
    constexpr int64_t kIndexBytes = 8;
    // As columns, all of a matrix's rows fit one tile more often, and the matrix is then read once.
    Problem problem(kernel_, true);
    problem.q.rows *= kernel_.batch_count();
    const int64_t matrices = kernel_.b_index->axis_size;
    std::optional<QuantizedTiling> few;
    if (kernel_.quantized) {
      // Room for half as many again as the mean keeps most matrices to one tile.
      const int64_t vectors = ceil_div(3 * problem.q.rows, 2 * matrices);
      few = choose_quantized_tiling(problem, vectors, matrices, takes_codes(problem));
      hopper_columns_ = std::clamp(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(vectors))),
                                   kHopperColumns / 4, kHopperColumns);
    }
    if (few && few->form != QuantizedTiling::Form::TensorCores) return by_decoding();
    const int64_t pitch = round_up(kernel_.k, kBufferAlignment / item_);
    Strides evenly = row_major_strides(kernel_.epilogue.shape);
    bool usable = !kernel_.a_index && problem.q.aligned(problem.rank()) &&
                  (kernel_.m == 1 || problem.q.row_stride == pitch);
    for (size_t axis = 0; axis < problem.rank(); ++axis)
      usable = usable && kernel_.a.layout.strides[axis] == evenly[axis] / kernel_.n * pitch;
    const int64_t tile_count =
        ceil_div(problem.q.rows, few ? few->vectors : std::min(hopper_columns_, kPortableColumns)) + matrices;
    problem.grouping = {reserve(3 * (tile_count + 1) * kIndexBytes),
                        reserve(kernel_.batch_count() * kIndexBytes), reserve(problem.q.rows * pitch * item_),
                        pitch, usable};
    recipe_.launches = grouping_launches(problem, few                     ? few->vectors
                                                  : takes_hopper(problem) ? hopper_columns_
                                                                          : kPortableColumns);
    recipe_.launches.push_back(few ? quantized_gemv_launch(problem, *few) : tile_launch(problem));
  }

  MatmulKernel kernel_;
  const Target& target_;
  Forced forced_;
  int64_t item_;
  bool hopper_;
  int64_t hopper_columns_ = kHopperColumns;
  Recipe recipe_;
};

}  // namespace

Recipe make_recipe(const MatmulKernel& kernel, const Target& target) {
  return Chooser(kernel, target).choose();
}

}  // namespace wootz::cuda
