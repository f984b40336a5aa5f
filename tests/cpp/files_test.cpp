// Files and exported functions from C++. The Python tests compare the formats with their libraries.

#include <unistd.h>

#include <fstream>

#include "parsers.h"
#include "support.h"

using namespace wootz;
using namespace wootz::testing;

namespace {

struct TemporaryFolder {
  TemporaryFolder() { std::filesystem::create_directory(path); }
  ~TemporaryFolder() { std::filesystem::remove_all(path); }

  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("wootz-test-" + std::to_string(getpid()));
};

}  // namespace

TEST_CASE("every format goes through memory") {
  const array a = transpose(reshape(arange(6), {2, 3}));
  Bytes npy, npz, safetensors, gguf;
  save_npy(npy, a);
  save_npz(npz, {{"a", a}}, true);
  save_safetensors(safetensors, {{{"a", a}}, {{"key", "value"}}});
  save_gguf(gguf, {{{"a", a}}, {{"key", "value"}}});
  for (const array& loaded :
       {load_npy(npy.source()), load_npz(npz.source()).at("a"),
        load_safetensors(safetensors.source()).arrays.at("a"), load_gguf(gguf.source()).arrays.at("a")}) {
    CHECK(loaded.shape() == a.shape());
    CHECK(loaded.to_vector<int>() == std::vector{0, 3, 1, 4, 2, 5});
  }
  CHECK(load_safetensors(safetensors.source()).metadata.at("key") == "value");
  CHECK(std::get<std::string>(load_gguf(gguf.source()).metadata.at("key")) == "value");
  CHECK_THROWS_AS(load_gguf(npy.source()), FileError);
}

TEST_CASE("a function is exported, and run from its file") {
  const TemporaryFolder folder;
  const std::filesystem::path file = folder.path / "layer";
  const array weight({1.0F, 2.0F, 3.0F, 4.0F}, {2, 2});
  const auto layer = [&](const ArrayList& args) {
    return ArrayList{maximum(matmul(args[0], weight), array(0.0F))};
  };
  export_function(file, layer, {zeros({2})}, {.metadata = "a layer"});

  const ImportedFunction imported = import_function(file);
  CHECK(imported.metadata() == "a layer");
  CHECK(imported({array({-5.0F, 2.0F})})[0].to_vector<float>() == std::vector{1.0F, 0.0F});
  CHECK_THROWS_AS(imported({zeros({3})}), std::invalid_argument);
  CHECK_THROWS_AS(import_function(folder.path / "missing"), FileError);
}

TEST_CASE("an exporter writes its traces when it goes out of scope") {
  Bytes file;
  {
    FunctionExporter exporter(file, [](const ArrayList& args, const NamedArrays& kwargs) {
      return ArrayList{sum(args[0]) * (kwargs.empty() ? array(1) : kwargs.at("factor"))};
    });
    exporter({arange(3)});
    exporter({arange(4)}, {{"factor", array(0)}});
  }
  const ImportedFunction imported = import_function(file.source());
  CHECK(imported({arange(3)})[0].item<int>() == 3);
  CHECK(imported({arange(4)}, {{"factor", array(7)}})[0].item<int>() == 42);
}

TEST_CASE("a large file is read by several threads, and converted on its way") {
  const TemporaryFolder folder;
  const StreamContext on_cpu(Device::cpu);
  const array a = arange(1'200'001, int64), flags = a % 3 == 0;
  save_safetensors(folder.path / "large", {{{"a", a}, {"flags", flags}}});
  const NamedArrays loaded = load_safetensors(folder.path / "large.safetensors").arrays;
  CHECK(all(loaded.at("a") == a && loaded.at("flags") == flags).item<bool>());
}

TEST_CASE("each parser takes its seeds, and survives their starts and what the fuzzer has found") {
  const StreamContext on_cpu(Device::cpu);
  for (const Parser& parser : parsers()) {
    for (const std::string& seed : parser.seeds()) {
      INFO(parser.name, ": ", seed);
      CHECK(parser.accepts(seed));
      for (const size_t length : {size_t{0}, seed.size() / 2, seed.size() - 1})
        CHECK_NOTHROW(parser.accepts(seed.substr(0, length)));
    }
    for (const auto& finding : std::filesystem::directory_iterator(WOOTZ_FINDINGS)) {
      if (!finding.path().filename().string().starts_with(parser.name)) continue;
      CAPTURE(finding.path());
      std::ifstream file(finding.path());
      CHECK_NOTHROW(parser.accepts({std::istreambuf_iterator<char>(file), {}}));
    }
  }
}
