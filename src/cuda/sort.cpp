#include "kernel/families/sort.h"

#include "cuda/geometry.h"
#include "cuda/launches.h"
#include "cuda/staging.h"

namespace wootz::cuda {
namespace {

using Late = Fields::Late;

class SortRecipe {
 public:
  SortRecipe(const family::Sort& family, const CallKernel& call)
      : family_(family),
        in_(call.inputs[0]),
        out_(call.outputs[0]),
        rows_(in_.shape[0]),
        length_(in_.shape[1]),
        item_(static_cast<int>(size_of(in_.dtype))),
        wide_(needs_wide_index(in_.shape, std::array{in_.layout.strides})),
        bits_(fmt::format("u{}", 8 * item_)) {
    const family::KeyFormat format(in_.dtype);
    keys_ = fmt::format("Keys<{}, {:#x}, {:#x}, {}>", bits_, format.sign, format.infinity, family.positions);
  }

  Recipe make() && {
    // The network's work grows faster than the row, and from here on a radix sort is ahead.
    const int64_t longest = network_item() <= 8 ? 8192 : 4096;
    length_ <= longest ? by_network() : by_radix();
    return std::move(recipe_);
  }

 private:
  /// A place in one of the call's buffers, or in the workspace.
  struct Place {
    Late source;
    int buffer;
    int64_t first_byte;
  };

  static Place place_of(const Tensor& tensor) {
    return {Late::Buffer, tensor.buffer, tensor.layout.offset * static_cast<int64_t>(size_of(tensor.dtype))};
  }
  Place reserve(int64_t bytes) { return {Late::Workspace, 0, reserve_workspace(recipe_, bytes)}; }
  static void point(Fields& fields, std::string_view name, std::string_view type, const Place& place) {
    fields.pointer(name, type, place.source, place.buffer, place.first_byte);
  }

  Fields reading(std::string_view name, const Place& from, int64_t row_stride) const {
    Fields fields(wide_);
    point(fields, name, bits_, from);
    fields.index("row_stride", row_stride);
    fields.index("length", length_);
    return fields;
  }

  int network_item() const { return family_.positions ? std::max(2 * item_, 4) : std::max(item_, 4); }

  void by_network() {
    // A row gets a whole warp if it can, and a small array more threads with less for each.
    constexpr int kRegisterBytes = 128, kFewestEach = 4, kEnoughThreads = 1 << 15;
    const int places = power_of_two(length_, 1 << 16);
    int each = std::clamp(places / 32, std::min(places, kFewestEach), kRegisterBytes / network_item());
    while (each > kFewestEach && places / each < 512 && rows_ * places / each < kEnoughThreads) each /= 2;
    const int lanes = places / each, threads = std::max(lanes, 128);
    Fields fields = reading("in", place_of(in_), in_.layout.strides[0]);
    point(fields, "out", family_.positions ? "u32" : bits_, place_of(out_));
    fields.index("rows", rows_);
    const std::string members =
        fmt::format("  void run() const {{ network::Sorter<{}, {}, {}, {}>().run(*this); }}\n", keys_,
                    threads, lanes, each);
    recipe_.launches.push_back(make_launch("sort", "sort_network.cuh", std::move(fields), members,
                                           ceil_div(rows_, threads / lanes), threads,
                                           {threads * each / 32 * 33 * network_item()}));
  }

  void by_radix() {
    constexpr int kDigits = 256, kCountedAtOnce = 16 * kDigits, kEnoughBlocks = 1024;
    // Large tiles keep short the chain of tiles that wait for each other.
    constexpr int kDealers = 512;
    const int count_bytes = wide_ ? 8 : 4;
    const int each = item_ + (family_.positions ? count_bytes : 0) > 8 ? 8 : 16;
    const int64_t tiles = ceil_div(length_, int64_t{kDealers} * each);
    const bool selects = family_.kth.has_value();
    const int deals = selects ? 1 : item_;

    // The size of `radix::Row`.
    const Place known = reserve(rows_ * (8 * kDigits * count_bytes + 32));
    std::vector<Place> statuses;
    statuses.reserve(deals);
    for (int i = 0; i < deals; ++i) statuses.push_back(reserve(rows_ * tiles * kDigits * count_bytes));
    recipe_.launches.push_back(clear_launch(recipe_.workspace_bytes / 4, {kWorkspaceBuffer, uint32}));

    const int64_t parts = std::min(ceil_div(length_, kCountedAtOnce), ceil_div(kEnoughBlocks, rows_));
    for (int byte = selects ? item_ : 1; byte-- > 0;) {
      Fields fields = reading("in", place_of(in_), in_.layout.strides[0]);
      point(fields, "known", "void", known);
      fields.index("parts", parts);
      fields.index("byte", byte);
      fields.index("kth", family_.kth.value_or(0));
      const std::string members =
          fmt::format("  void run() const {{ radix::count<{}, {}>(*this); }}\n", keys_, selects);
      recipe_.launches.push_back(
          make_launch("count_digits", "sort_radix.cuh", std::move(fields), members, rows_ * parts, kDigits));
    }

    // Deals go back and forth between two places, and the last one ends in the output.
    const auto spare = [&](int64_t item, bool used) {
      return reserve(used && deals > 1 ? rows_ * length_ * item : 0);
    };
    const Place keys[] = {family_.positions ? spare(item_, true) : place_of(out_), spare(item_, true)};
    const Place positions[] = {place_of(out_),
                               spare(static_cast<int64_t>(size_of(out_.dtype)), family_.positions)};
    const std::string_view position = out_.dtype == uint64 && family_.positions ? "u64" : "u32";
    for (int byte = 0; byte < deals; ++byte) {
      const int to = (deals - 1 - byte) % 2;
      Fields fields = byte == 0 ? reading("from_keys", place_of(in_), in_.layout.strides[0])
                                : reading("from_keys", keys[1 - to], length_);
      point(fields, "to_keys", bits_, keys[to]);
      point(fields, "from_positions", position, positions[1 - to]);
      point(fields, "to_positions", position, positions[to]);
      point(fields, "known", "void", known);
      point(fields, "statuses", "void", statuses[byte]);
      fields.pointer("tickets", "u32", Late::Counters);
      fields.index("tiles", tiles);
      fields.index("byte", byte);
      fields.index("is_first", byte == 0 ? 1 : 0);
      fields.index("is_last", byte + 1 == deals ? 1 : 0);
      const std::string members = fmt::format(
          "  void run() const {{ radix::deal<{}, {}, {}, {}>(*this); }}\n", keys_, selects, kDealers, each);
      recipe_.launches.push_back(
          make_launch("deal", "sort_radix.cuh", std::move(fields), members, rows_ * tiles, kDealers,
                      {kDealers * each * (item_ + (family_.positions ? count_bytes : 0)), 2}));
    }
  }

  const family::Sort& family_;
  const Tensor &in_, &out_;
  int64_t rows_, length_;
  int item_;
  bool wide_;
  /// The device types of an element's bits, and of its keys.
  std::string bits_, keys_;
  Recipe recipe_;
};

}  // namespace

Recipe make_recipe(const family::Sort& family, const CallKernel& call, const Target& /*target*/) {
  return SortRecipe(family, call).make();
}

Recipe make_recipe(const family::Search& family, const CallKernel& call, const Target& /*target*/) {
  constexpr int kThreads = 256;
  const Tensor &sequence = call.inputs[0], &values = call.inputs[1], &out = call.outputs[0];
  Fields fields(needs_wide_index(sequence.shape, {}) || needs_wide_index(values.shape, {}));
  fields.buffer("sequence", sequence.dtype, sequence.buffer, sequence.layout.offset);
  fields.buffer("values", values.dtype, values.buffer, values.layout.offset);
  fields.buffer("out", out.dtype, out.buffer, 0);
  fields.index("length", sequence.shape[0]);
  fields.index("count", element_count(values.shape));
  const std::string members =
      fmt::format("  void run() const {{ search<{}>(*this); }}\n", family.counts_equal);
  return {.launches = {make_launch("search", "indexing.cuh", std::move(fields), members,
                                   ceil_div(element_count(values.shape), kThreads), kThreads)}};
}

}  // namespace wootz::cuda
