#pragma once

#include <algorithm>
#include <list>
#include <memory>

#include "wootz/shape.h"

namespace wootz {

/// A few costly values, of which the least recently used is dropped first. Each has `bytes()`.
/// One thread uses it at a time.
template <class Value>
class RecentlyUsed {
 public:
  RecentlyUsed(size_t most_values, int64_t most_bytes) : most_values_(most_values), most_bytes_(most_bytes) {}

  /// `make()` gives the value, as a shared pointer, if none has this key.
  template <class Make>
  std::shared_ptr<const Value> get(const Shape& key, Make make) {
    const auto found = std::ranges::find(entries_, key, &Entry::first);
    if (found != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, found);
      return found->second;
    }
    bytes_ += entries_.emplace_front(key, make()).second->bytes();
    while (entries_.size() > 1 && (entries_.size() > most_values_ || bytes_ > most_bytes_)) {
      bytes_ -= entries_.back().second->bytes();
      entries_.pop_back();
    }
    return entries_.front().second;
  }

 private:
  using Entry = std::pair<Shape, std::shared_ptr<const Value>>;

  size_t most_values_;
  int64_t most_bytes_, bytes_ = 0;
  std::list<Entry> entries_;
};

}  // namespace wootz
