#include <algorithm>

#include "core/util.h"
#include "io/gguf_types.h"
#include "io/output.h"

namespace wootz::io {
namespace {

constexpr std::string_view kMagic = "GGUF";
constexpr uint32_t kVersion = 3;

// The types of metadata, by number.
constexpr uint32_t kString = 8;
constexpr uint32_t kList = 9;
constexpr std::array<std::optional<Dtype>, 13> kNumberTypes = {
    uint8, int8,         uint16,       int16,  uint32, int32,  float32,
    bool_, std::nullopt, std::nullopt, uint64, int64,  float64};

/// Of the tensors' data. Throws std::invalid_argument if the metadata names a bad one.
uint64_t alignment_of(const Gguf& contents) {
  constexpr uint64_t kDefault = 32;
  constexpr uint64_t kLargest = 1 << 24;
  const auto found = contents.metadata.find("general.alignment");
  if (found == contents.metadata.end()) return kDefault;
  const auto* value = std::get_if<array>(&found->second);
  const uint64_t alignment =
      value != nullptr && value->dtype() == uint32 && value->ndim() == 0 ? value->item<uint32_t>() : 0;
  if (!std::has_single_bit(alignment) || alignment > kLargest)
    fail("general.alignment must be a uint32 power of two, at most {}", kLargest);
  return alignment;
}

/// Reads a header from its start.
class Cursor {
 public:
  explicit Cursor(Reader& file) : file_(file) {}

  /// Rejects a header that cannot hold `count` more items of `least_bytes`.
  void require(std::string_view what, uint64_t count, uint64_t least_bytes = 1) const {
    if (count > (kMaxHeaderBytes - position) / least_bytes)
      reject(file_, "{} claims a length of {}, and a header may take {} bytes", what, count, kMaxHeaderBytes);
    require_range(file_, what, position, count * least_bytes);
  }

  /// Valid until the next call.
  std::string_view bytes(std::string_view what, uint64_t count) {
    constexpr uint64_t kReadAhead = 64 << 10;
    require(what, count);
    if (position + count > window_start_ + window_.size()) {
      window_start_ = position;
      window_ = read_range(file_, what, position, std::clamp(kReadAhead, count, file_.size() - position));
    }
    return std::string_view(window_).substr(std::exchange(position, position + count) - window_start_, count);
  }

  template <class T>
  T number(std::string_view what) {
    std::array<char, sizeof(T)> raw{};
    bytes(what, raw.size()).copy(raw.data(), raw.size());
    if (big_endian) std::ranges::reverse(raw);
    return std::bit_cast<T>(raw);
  }

  std::string string(std::string_view what) { return std::string(bytes(what, number<uint64_t>(what))); }

  uint64_t position = 0;
  bool big_endian = false;

 private:
  Reader& file_;
  std::string window_;
  uint64_t window_start_ = 0;
};

class Parser {
 public:
  Parser(std::shared_ptr<Reader> file, Stream stream)
      : file_(std::move(file)), in_(*file_), stream_(stream) {}

  Gguf parse() {
    // Far above any model's, and it bounds the memory that empty entries can take.
    constexpr uint64_t kMostEntries = 400'000;
    parse_signature();
    const auto tensor_count = in_.number<uint64_t>("the count of tensors");
    const auto metadata_count = in_.number<uint64_t>("the count of metadata");
    if (std::max(tensor_count, metadata_count) > kMostEntries) {
      reject(*file_, "it claims {} tensors and {} metadata, and the limit is {} of each", tensor_count,
             metadata_count, kMostEntries);
    }
    for (uint64_t i = 0; i < metadata_count; ++i) {
      const std::string key = in_.string("a metadata key");
      const std::string what = "metadata " + excerpt(key);
      if (!contents_.metadata.emplace(key, parse_value(what)).second) reject(*file_, "it has {} twice", what);
    }
    for (uint64_t i = 0; i < tensor_count; ++i) parse_tensor();
    place_tensors();
    for (const auto& [type, tensor] : tensors_) {
      NamedArrays arrays = type->load(*type, tensor);
      contents_.arrays.merge(arrays);
      if (!arrays.empty()) reject(*file_, "it gives two arrays named {}", excerpt(arrays.begin()->first));
    }
    return std::move(contents_);
  }

 private:
  void parse_signature() {
    const std::string_view magic = in_.bytes("the signature", kMagic.size());
    if (magic != kMagic) reject(*file_, "it is not a GGUF file: it starts with {}", excerpt(magic));
    auto version = in_.number<uint32_t>("the version");
    // Nothing else tells the byte order.
    in_.big_endian = (version & 0xFFFF) == 0;
    if (in_.big_endian) version = __builtin_bswap32(version);
    if (version != 2 && version != kVersion) reject(*file_, "expected GGUF version 2 or 3, got {}", version);
  }

  Gguf::Value parse_value(const std::string& what) {
    auto type = in_.number<uint32_t>(what);
    if (type == kString) return in_.string(what);
    const bool list = type == kList;
    if (list) type = in_.number<uint32_t>(what);
    const uint64_t count = list ? in_.number<uint64_t>(what) : 1;
    if (type == kList) reject(*file_, "{} is a list of lists", what);
    if (type == kString) {
      in_.require(what, count, sizeof(uint64_t));
      std::vector<std::string> strings(count);
      for (std::string& each : strings) each = in_.string(what);
      return strings;
    }
    if (type >= kNumberTypes.size()) reject(*file_, "{} has the unknown type {}", what, type);
    const Dtype dtype = *kNumberTypes[type];
    in_.require(what, count, size_of(dtype));
    const Records numbers{file_, in_.position, static_cast<int64_t>(count),
                          element_decoding(dtype, in_.big_endian)};
    in_.position += count * size_of(dtype);
    const Shape shape = list ? Shape{numbers.count} : Shape{};
    // Read now, or holding the metadata would hold the file open.
    return make_evaluated({buffer_of(numbers.deferred(), false), {row_major_strides(shape)}}, dtype, shape,
                          stream_);
  }

  void parse_tensor() {
    GgufTensor tensor{file_, in_.string("a tensor's name"), {}, 0, stream_, in_.big_endian};
    const std::string what = "tensor " + excerpt(tensor.name);
    const auto rank = in_.number<uint32_t>(what);
    if (rank > kMaxRank) reject(*file_, "{} claims {} axes, and the limit is {}", what, rank, kMaxRank);
    for (uint32_t axis = 0; axis < rank; ++axis) tensor.shape.insert_at(0, in_.number<int64_t>(what));
    require_shape(*file_, what, tensor.shape);
    const auto number = in_.number<uint32_t>(what);
    const auto type = std::ranges::find(gguf_types(), number, &GgufType::number);
    if (type == gguf_types().end())
      reject(*file_, "{} has ggml's type {}, which is not supported", what, number);
    if (!type->dtype && in_.big_endian)
      reject(*file_, "{} is {} and big-endian, which is not supported", what, type->name);
    if ((rank == 0 ? 1 : tensor.shape.back()) % type->block_elements != 0) {
      reject(*file_, "{} has shape {}, but {} has blocks of {}", what, to_string(tensor.shape), type->name,
             type->block_elements);
    }
    tensor.offset = in_.number<uint64_t>(what);
    tensors_.emplace_back(&*type, std::move(tensor));
  }

  /// Makes their offsets count from the start of the file.
  void place_tensors() {
    uint64_t start = 0;
    try {
      start = round_up(static_cast<int64_t>(in_.position), static_cast<int64_t>(alignment_of(contents_)));
    } catch (const std::invalid_argument& error) {
      reject(*file_, error.what());
    }
    std::vector<Extent> extents;
    for (auto& [type, tensor] : tensors_) {
      const uint64_t bytes = element_count(tensor.shape) / type->block_elements * type->block_bytes;
      tensor.offset = std::min(tensor.offset, UINT64_MAX - start) + start;
      if (bytes > 0) require_range(*file_, "tensor " + excerpt(tensor.name), tensor.offset, bytes);
      extents.push_back({tensor.offset, bytes, tensor.name});
    }
    require_disjoint(*file_, std::move(extents));
  }

  std::shared_ptr<Reader> file_;
  Cursor in_;
  Stream stream_;
  Gguf contents_;
  std::vector<std::pair<const GgufType*, GgufTensor>> tensors_;
};

void write_string(Output& output, std::string_view text) {
  output.write_number<uint64_t>(text.size());
  output.write(text);
}

void write_list_start(Output& output, uint32_t type, uint64_t count) {
  output.write_number(kList);
  output.write_number(type);
  output.write_number(count);
}

void write_value(Output& output, const std::string& key, const Gguf::Value& value) {
  if (const auto* text = std::get_if<std::string>(&value)) {
    output.write_number(kString);
    write_string(output, *text);
  } else if (const auto* texts = std::get_if<std::vector<std::string>>(&value)) {
    write_list_start(output, kString, texts->size());
    for (const std::string& each : *texts) write_string(output, each);
  } else {
    const auto& a = std::get<array>(value);
    const auto type =
        static_cast<uint32_t>(std::ranges::find(kNumberTypes, a.dtype()) - kNumberTypes.begin());
    if (type == kNumberTypes.size() || a.ndim() > 1) {
      fail<FileError>(
          "save_gguf: metadata {} must be 0-d or 1-d, of bool, an integer, float32 or float64, got {} of "
          "shape {}",
          excerpt(key), a.dtype(), to_string(a.shape()));
    }
    a.ndim() == 0 ? output.write_number(type) : write_list_start(output, type, a.size());
    output.write_elements(a);
  }
}

void write_tensor_entry(Output& output, const std::string& name, const array& a, uint64_t offset) {
  const auto type = std::ranges::find(gguf_types(), a.dtype(), &GgufType::dtype);
  if (type == gguf_types().end())
    fail<FileError>("save_gguf: {} must be of a real float or a signed integer, got {}", excerpt(name),
                    a.dtype());
  write_string(output, name);
  output.write_number<uint32_t>(a.ndim());
  for (int axis = a.ndim(); axis-- > 0;) output.write_number(a.shape(axis));
  output.write_number(type->number);
  output.write_number(offset);
}

}  // namespace
}  // namespace wootz::io

namespace wootz {

Gguf load_gguf(const Source& file, Where s) { return io::Parser(file.reader(), to_stream(s)).parse(); }

void save_gguf(const Destination& file, const Gguf& contents) {
  const uint64_t alignment = io::alignment_of(contents);
  io::eval_all(contents.arrays);
  io::Output output(file, ".gguf");
  output.write(io::kMagic);
  output.write_number(io::kVersion);
  output.write_number<uint64_t>(contents.arrays.size());
  output.write_number<uint64_t>(contents.metadata.size());
  for (const auto& [key, value] : contents.metadata) {
    io::write_string(output, key);
    io::write_value(output, key, value);
  }
  uint64_t offset = 0;
  for (const auto& [name, a] : contents.arrays) {
    io::write_tensor_entry(output, name, a, offset);
    offset += round_up(static_cast<int64_t>(a.nbytes()), static_cast<int64_t>(alignment));
  }
  if (output.size() > io::kMaxHeaderBytes)
    fail("save_gguf: the header would take {} bytes, and the limit is {}", output.size(),
         io::kMaxHeaderBytes);
  output.pad_to(alignment);
  for (const auto& [name, a] : contents.arrays) {
    output.write_elements(a);
    output.pad_to(alignment);
  }
  output.finish();
}

}  // namespace wootz
