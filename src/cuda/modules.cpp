#include "cuda/modules.h"

#include <cstdlib>
#include <unordered_set>

#include "cuda/compiler.h"
#include "cuda/gpu.h"

namespace wootz::cuda {
namespace {

std::vector<std::string> compile_launches(const std::vector<const Launch*>& launches, const Target& target) {
  std::vector<std::string> sources;
  sources.reserve(launches.size());
  static const bool for_racecheck = std::getenv("WOOTZ_RACECHECK") != nullptr;
  for (const Launch* launch : launches) {
    // See `hopper::kReleasingLanes`.
    const bool differs = for_racecheck && launch->source.find("hopper") != std::string::npos;
    sources.push_back(differs ? "#define WOOTZ_RACECHECK\n" + launch->source : launch->source);
  }
  return sources.empty() ? sources : compile(sources, target.architecture);
}

}  // namespace

Module::Module(const std::string& code, const std::string& entry) : owner_(nullptr, driver().cuModuleUnload) {
  CUmodule module = nullptr;
  // A user's PTX may have errors.
  std::array<char, 4096> log{};
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
  const CUresult status =
      driver().cuModuleLoadDataEx(&module, code.c_str(), options.size(), options.data(), values.data());
  check(status, log[0] == 0 ? "load a kernel" : fmt::format("load a kernel ({})", log.data()));
  owner_.reset(module);
  check(driver().cuModuleGetFunction(&function_, module, entry.c_str()), "find a kernel");
}

void Module::allow_shared_bytes(int bytes) {
  if (bytes <= shared_bytes_) return;
  check(driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes),
        "reserve shared memory");
  shared_bytes_ = bytes;
}

std::vector<const Launch*> Modules::missing(const std::vector<Recipe>& recipes) const {
  std::unordered_set<std::string_view> listed;
  std::vector<const Launch*> launches;
  for (const Recipe& recipe : recipes) {
    for (const Launch& launch : recipe.launches) {
      if (!by_source_.contains(launch.source) && listed.insert(launch.source).second)
        launches.push_back(&launch);
    }
  }
  return launches;
}

void Modules::load(const std::vector<Recipe>& recipes, const Target& target) {
  if (by_source_.size() >= drop_at_) drop_unused();
  const std::vector<const Launch*> launches = missing(recipes);
  const std::vector<std::string> codes = compile_launches(launches, target);
  for (size_t i = 0; i < launches.size(); ++i)
    by_source_.emplace(launches[i]->source, std::make_shared<Module>(codes[i], launches[i]->name));
}

size_t Modules::precompile(const std::vector<Recipe>& recipes, const Target& target) const {
  return compile_launches(missing(recipes), target).size();
}

std::shared_ptr<const Module> Modules::find(const Launch& launch) {
  const std::shared_ptr<Module>& module = by_source_.at(launch.source);
  module->allow_shared_bytes(launch.shared_bytes);
  return module;
}

void Modules::drop_unused() {
  const auto is_unused = [](const auto& entry) { return entry.second.use_count() == 1; };
  if (std::ranges::any_of(by_source_, is_unused))
    check(driver().cuStreamSynchronize(Gpu::current().queue), "finish its work");
  std::erase_if(by_source_, is_unused);
  drop_at_ = by_source_.size() + kMostUnused;
}

}  // namespace wootz::cuda
