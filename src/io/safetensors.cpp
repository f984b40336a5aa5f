#include <cstring>

#include "core/util.h"
#include "io/json.h"
#include "io/output.h"

namespace wootz::io {
namespace {

constexpr const char* kMetadataKey = "__metadata__";
// In the order of Dtype.
constexpr std::array<std::string_view, kDtypeCount> kTypeNames = {
    "BOOL", "U8", "U16", "U32", "U64", "I8", "I16", "I32", "I64", "F16", "F32", "F64", "BF16", "C64"};

Dtype dtype_named(std::string_view name) {
  // Floats of one byte come as their bits, which `from_fp8` and `dequantize` take.
  if (name.starts_with("F8_")) return uint8;
  const auto* found = std::ranges::find(kTypeNames, name);
  if (found == kTypeNames.end()) fail("type {} has no dtype here", excerpt(name));
  return static_cast<Dtype>(found - kTypeNames.begin());
}

Json read_header(Reader& file, uint64_t& data_offset) {
  // The root, a tensor, and its shape.
  constexpr size_t kDepth = 3;
  uint64_t length = 0;
  std::memcpy(&length, read_range(file, "the header's length", 0, sizeof(length)).data(), sizeof(length));
  if (length > kMaxHeaderBytes) {
    reject(file,
           "it is not a safetensors file: it starts with {}, which claims a header of {} bytes, and the "
           "limit is {}",
           excerpt(read_range(file, "its start", 0, std::min<uint64_t>(file.size(), 40))), length,
           kMaxHeaderBytes);
  }
  data_offset = sizeof(length) + length;
  Json header = parse_json(file, read_range(file, "the header", sizeof(length), length), kDepth);
  if (!header.is_object()) reject(file, "its header is not a JSON object");
  return header;
}

struct Entry {
  Dtype dtype;
  Shape shape;
  Extent extent;
};

Entry parse_entry(std::string_view name, const Json& fields, uint64_t data_offset) {
  if (!fields.contains("shape") || !fields.contains("data_offsets") || !fields.contains("dtype") ||
      !fields["dtype"].is_string()) {
    fail("expected a dtype, a shape and data_offsets, got {}", excerpt(fields.dump()));
  }
  const Dtype dtype = dtype_named(fields["dtype"].get_ref<const std::string&>());
  Shape shape = integers_of(fields["shape"]);
  const int64_t bytes = checked_element_count("its shape", shape) * static_cast<int64_t>(size_of(dtype));
  const Shape range = integers_of(fields["data_offsets"]);
  if (range.size() != 2 || range[0] < 0 || range[1] < range[0] || range[1] - range[0] != bytes) {
    fail("{} of shape {} takes {} bytes, but its data_offsets are {}", dtype, to_string(shape), bytes,
         excerpt(to_string(range)));
  }
  return {dtype, std::move(shape), {data_offset + range[0], static_cast<uint64_t>(bytes), name}};
}

std::map<std::string, std::string> parse_metadata(const Reader& file, const Json& fields) {
  std::map<std::string, std::string> metadata;
  // MLX writes null where there is none.
  if (fields.is_null()) return metadata;
  if (!fields.is_object()) reject(file, "its metadata is not a JSON object");
  for (const auto& [key, value] : fields.get_ref<const Json::object_t&>()) {
    if (!value.is_string()) reject(file, "its metadata {} is not a string", excerpt(key));
    metadata.emplace(key, value.get_ref<const std::string&>());
  }
  return metadata;
}

void write_safetensors(Output& output, const Safetensors& contents) {
  if (contents.arrays.contains(kMetadataKey))
    fail("save_safetensors: no array may be named {}", kMetadataKey);
  // The format allows no gaps, so wide elements come first and all are aligned.
  std::vector<const NamedArrays::value_type*> order;
  for (const auto& entry : contents.arrays) order.push_back(&entry);
  std::ranges::stable_sort(order, std::greater(), [](const auto* entry) { return entry->second.itemsize(); });

  Json header = Json::object();
  if (!contents.metadata.empty()) header[kMetadataKey] = contents.metadata;
  uint64_t offset = 0;
  for (const auto* entry : order) {
    const auto& [name, a] = *entry;
    header[name] = {{"dtype", kTypeNames[static_cast<int>(a.dtype())]},
                    {"shape", std::vector<int64_t>(a.shape().begin(), a.shape().end())},
                    {"data_offsets", {offset, offset + a.nbytes()}}};
    offset += a.nbytes();
  }
  std::string text = dump_json("save_safetensors", header);
  text.resize(round_up(std::ssize(text), sizeof(uint64_t)), ' ');
  if (text.size() > kMaxHeaderBytes)
    fail("save_safetensors: the header would take {} bytes, and the limit is {}", text.size(),
         kMaxHeaderBytes);
  output.write_number<uint64_t>(text.size());
  output.write(text);
  for (const auto* entry : order) output.write_elements(entry->second);
}

}  // namespace
}  // namespace wootz::io

namespace wootz {

Safetensors load_safetensors(const Source& file, Where s) {
  Reader& reader = *file.reader();
  uint64_t data_offset = 0;
  const io::Json header = io::read_header(reader, data_offset);
  Safetensors contents;
  std::vector<io::Entry> entries;
  std::vector<io::Extent> extents;
  for (const auto& [name, fields] : header.get_ref<const io::Json::object_t&>()) {
    if (name == io::kMetadataKey) {
      contents.metadata = io::parse_metadata(reader, fields);
      continue;
    }
    const std::string what = "tensor " + io::excerpt(name);
    try {
      extents.push_back(entries.emplace_back(io::parse_entry(name, fields, data_offset)).extent);
    } catch (const std::invalid_argument& error) {
      io::reject(reader, "{}: {}", what, error.what());
    }
    io::require_range(reader, what, extents.back().offset, extents.back().bytes);
  }
  io::require_disjoint(reader, std::move(extents));
  // A reader that is not lazy may find it slow to go back.
  std::ranges::sort(entries, {}, [](const io::Entry& each) { return each.extent.offset; });
  for (const auto& [dtype, shape, extent] : entries) {
    const io::Records records{file.reader(), extent.offset, element_count(shape),
                              io::element_decoding(dtype)};
    contents.arrays.emplace(extent.name, io::array_of(records, dtype, shape, to_stream(s)));
  }
  return contents;
}

void save_safetensors(const Destination& file, const Safetensors& contents) {
  io::eval_all(contents.arrays);
  io::Output output(file, ".safetensors");
  io::write_safetensors(output, contents);
  output.finish();
}

}  // namespace wootz
