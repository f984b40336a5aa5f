#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

namespace wootz {

struct KeyHash {
  /// Not noexcept, which makes a table keep each hash: a key may take megabytes.
  size_t operator()(std::string_view key) const;
};

/// Costly values by keys of bytes, of which the least recently used is dropped first. The bound on bytes
/// counts the keys, and the `bytes()` of values that have it. One thread uses it at a time.
template <class Value>
class RecentlyUsed {
 public:
  using Pointer = std::shared_ptr<Value>;

  explicit RecentlyUsed(size_t most_values, int64_t most_bytes = INT64_MAX)
      : most_values_(most_values), most_bytes_(most_bytes) {}

  /// Null if no value has this key.
  const Pointer* find(std::string_view key) {
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->value;
  }

  /// Returns what it has dropped, for a caller that must let go of a lock before that dies.
  std::vector<Pointer> keep(std::string key, Pointer value) {
    std::vector<Pointer> dropped;
    if (const auto old = by_key_.find(key); old != by_key_.end()) dropped.push_back(drop(old->second));
    int64_t bytes = std::ssize(key);
    if constexpr (requires { value->bytes(); }) bytes += value->bytes();
    entries_.push_front({std::move(key), std::move(value), bytes});
    bytes_ += bytes;
    by_key_.emplace(entries_.front().key, entries_.begin());
    while (entries_.size() > 1 && (entries_.size() > most_values_ || bytes_ > most_bytes_))
      dropped.push_back(drop(std::prev(entries_.end())));
    return dropped;
  }

  /// `make()` gives the value if none has this key. The next call may drop the result.
  template <class Make>
  const Pointer& get(std::span<const int64_t> words, Make make) {
    const std::string_view key(reinterpret_cast<const char*>(words.data()), words.size_bytes());
    if (const Pointer* found = find(key)) return *found;
    keep(std::string(key), make());
    return entries_.front().value;
  }

  void clear() {
    while (!entries_.empty()) drop(entries_.begin());
  }

 private:
  struct Entry {
    std::string key;
    Pointer value;
    int64_t bytes;
  };
  using Place = std::list<Entry>::iterator;

  Pointer drop(Place entry) {
    Pointer value = std::move(entry->value);
    bytes_ -= entry->bytes;
    by_key_.erase(entry->key);
    entries_.erase(entry);
    return value;
  }

  size_t most_values_;
  int64_t most_bytes_, bytes_ = 0;
  /// Most recently used first. They own the keys of `by_key_`.
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, Place, KeyHash> by_key_;
};

}  // namespace wootz
