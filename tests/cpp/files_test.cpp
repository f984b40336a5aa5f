// Files and exported functions from C++. The Python tests compare the formats with their libraries.

#include <doctest/doctest.h>
#include <unistd.h>

#include "wootz/wootz.h"

using namespace wootz;

namespace {

struct Bytes final : Writer {
  void write(std::string_view more) override { text += more; }
  Source source() const { return Source::from_bytes(text); }

  std::string text;
};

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
