#pragma once

#include <unordered_map>

#include "cuda/libraries.h"
#include "cuda/recipe.h"

namespace wootz::cuda {

/// One kernel's machine code on the GPU. Whoever destroys it must know that it is not queued.
class Module {
 public:
  Module(const std::string& code, const std::string& entry);

  CUfunction function() const { return function_; }
  void allow_shared_bytes(int bytes);

 private:
  std::unique_ptr<CUmod_st, decltype(&cuModuleUnload)> owner_;
  CUfunction function_ = nullptr;
  int shared_bytes_ = 0;
};

/// The loaded kernels, by source: all that are in use, and a bounded number of others.
class Modules {
 public:
  /// Compiles and loads those that it lacks.
  void load(const std::vector<Recipe>& recipes, const Target& target);
  /// Only compiles them, which needs no GPU. Returns how many there are.
  size_t precompile(const std::vector<Recipe>& recipes, const Target& target) const;
  /// For a launch of the last `load`.
  std::shared_ptr<const Module> find(const Launch& launch);

 private:
  /// One that is wanted again comes from the disk cache in a millisecond.
  static constexpr size_t kMostUnused = 512;

  /// One launch for each source that it lacks.
  std::vector<const Launch*> missing(const std::vector<Recipe>& recipes) const;
  void drop_unused();

  std::unordered_map<std::string, std::shared_ptr<Module>> by_source_;
  size_t drop_at_ = kMostUnused;
};

}  // namespace wootz::cuda
