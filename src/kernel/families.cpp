#include "kernel/families.h"

namespace wootz {

std::string_view name_of(const Family& family) {
  return std::visit([](const auto& each) -> std::string_view { return each.name(); }, family.parameters);
}

Need need_of(const Family& family, size_t input) {
  return std::visit([&](const auto& each) { return each.need(input); }, family.parameters);
}

void append_key(const Family& family, std::vector<int64_t>& key) {
  const Shape words = std::visit([](const auto& each) { return each.key(); }, family.parameters);
  key.push_back(static_cast<int64_t>(family.parameters.index() | words.size() << 8));
  key.insert(key.end(), words.begin(), words.end());
}

}  // namespace wootz
