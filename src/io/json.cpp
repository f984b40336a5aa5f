#include "io/json.h"

#include <set>

namespace wootz::io {
namespace {

/// Walks a text without keeping it.
class Limits final : public Json::json_sax_t {
 public:
  Limits(const Reader& file, size_t max_depth) : file_(file), max_depth_(max_depth) {}

  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(int64_t /*value*/) override { return count(); }
  bool number_unsigned(uint64_t /*value*/) override { return count(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return count(); }
  bool string(std::string& /*value*/) override { return count(); }
  bool binary(Json::binary_t& /*value*/) override { return count(); }
  bool start_object(size_t /*size*/) override { return enter(); }
  bool start_array(size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool key(std::string& name) override {
    if (!keys_.back().insert(name).second) reject(file_, "its header has {} twice", excerpt(name));
    return true;
  }
  bool parse_error(size_t position, const std::string& token, const Json::exception& /*error*/) override {
    reject(file_, "its header is not valid JSON at byte {}, near {}", position, excerpt(token));
  }

 private:
  bool count() {
    // Room for 400,000 tensors, in a tree of a few hundred megabytes.
    constexpr int64_t kMostValues = 4'000'000;
    if (++values_ > kMostValues) reject(file_, "its header has more than {} values", kMostValues);
    return true;
  }
  bool enter() {
    if (keys_.size() == max_depth_) reject(file_, "its header is nested more than {} deep", max_depth_);
    keys_.emplace_back();
    return count();
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }

  const Reader& file_;
  size_t max_depth_;
  int64_t values_ = 0;
  /// Those of each open container.
  std::vector<std::set<std::string>> keys_;
};

}  // namespace

Json parse_json(const Reader& file, std::string_view text, size_t max_depth) {
  Limits limits(file, max_depth);
  Json::sax_parse(text, static_cast<Json::json_sax_t*>(&limits));
  return Json::parse(text);
}

std::string dump_json(std::string_view op, const Json& value) {
  try {
    return value.dump();
  } catch (const Json::type_error&) {
    fail("{}: names and metadata must be UTF-8", op);
  }
}

int64_t integer_of(const Json& value) {
  if (!value.is_number_integer() || (value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX))
    fail("expected an integer of 64 bits, got {}", excerpt(value.dump()));
  return value.get<int64_t>();
}

Shape integers_of(const Json& values) {
  if (!values.is_array()) fail("expected a list of integers, got {}", excerpt(values.dump()));
  Shape integers;
  for (const Json& each : values) integers.push_back(integer_of(each));
  return integers;
}

}  // namespace wootz::io
