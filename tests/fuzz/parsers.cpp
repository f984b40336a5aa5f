#include "parsers.h"

#include <set>
#include <sstream>

#include "io/export/program.h"
#include "wootz/wootz.h"

namespace wootz::testing {
namespace {

// More would only take longer.
constexpr int64_t kMostElements = 1 << 14;

array counted(const Shape& shape, Dtype dtype = float32) {
  return astype(reshape(arange(zeros(shape).size()) % 3, shape), dtype);
}

template <class Save>
std::string saved(const Save& save) {
  Bytes file;
  save(file);
  return file.text;
}

template <NamedArrays (*kLoad)(const Source&)>
bool loads(const std::string& bytes) try {
  for (const auto& [name, a] : kLoad(Source::from_bytes(bytes))) eval(a, sum(a == 0));
  return true;
} catch (const FileError&) {
  return false;
}

NamedArrays npy(const Source& file) { return {{"", load_npy(file)}}; }
NamedArrays npz(const Source& file) { return load_npz(file); }
NamedArrays safetensors(const Source& file) { return load_safetensors(file).arrays; }
NamedArrays gguf(const Source& file) { return load_gguf(file).arrays; }

NamedArrays tensors() {
  return {{"a.weight", counted({2, 3})}, {"b", counted({}, int8)}, {"c", counted({0, 2}, bfloat16)}};
}

std::vector<std::string> npy_seeds() {
  std::vector<std::string> seeds(kDtypeCount);
  for (int i = 0; i < kDtypeCount; ++i)
    seeds[i] = saved([&](Writer& to) { save_npy(to, counted(Shape(i % 4, 2), static_cast<Dtype>(i))); });
  return seeds;
}

std::vector<std::string> npz_seeds() {
  return {saved([](Writer& to) { save_npz(to, tensors()); }),
          saved([](Writer& to) { save_npz(to, tensors(), true); })};
}

std::vector<std::string> safetensors_seeds() {
  return {saved([](Writer& to) { save_safetensors(to, {tensors(), {{"key", "value"}}}); })};
}

std::vector<std::string> gguf_seeds() {
  const Gguf described{tensors(),
                       {{"general.alignment", array(8U)},
                        {"text", "a"},
                        {"list", counted({2}, bool_)},
                        {"texts", std::vector<std::string>(2, "b")}}};
  // One byte changes its type to any of the block types.
  const Gguf blocks{{{"a.weight", counted({2, 256}, int8)}}};
  return {saved([&](Writer& to) { save_gguf(to, described); }),
          saved([&](Writer& to) { save_gguf(to, blocks); })};
}

bool is_small(const std::vector<FunctionTrace::Form>& forms) {
  return std::ranges::all_of(forms,
                             [](const auto& form) { return zeros(form.shape).size() <= kMostElements; });
}

void call(const ImportedFunction& function, const FunctionTrace& trace) {
  if (!is_small(trace.inputs) || !std::ranges::all_of(trace.steps, is_small, &FunctionTrace::Step::results))
    return;
  ArrayList args;
  NamedArrays kwargs;
  for (const auto& [dtype, shape] : trace.inputs) args.push_back(counted(shape, dtype));
  for (size_t i = trace.keywords.size(); i-- > 0; args.pop_back())
    kwargs.emplace(trace.keywords[i], args.back());
  try {
    eval(function(args, kwargs));
  } catch (const std::out_of_range&) {   // NOLINT(bugprone-empty-catch): an index may be any number
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): a matrix may be singular
  }
}

/// The bytes are a function's JSON alone, since no change to a whole file would get past its checksum.
bool imports(const std::string& bytes) try {
  const array program(std::vector<uint8_t>(bytes.begin(), bytes.end()), {std::ssize(bytes)});
  Bytes file;
  save_npz(file, {{"program", program}, {"0", counted({4, 6})}});
  const ImportedFunction function = import_function(file.source());
  const io::Program parsed = io::load_program(file.source());
  if (!parsed.traces.empty()) call(function, parsed.traces[0]);
  return true;
} catch (const FileError&) {
  return false;
}

std::vector<std::string> function_seeds() {
  std::vector<std::string> seeds;
  const auto add = [&](const ArrayList& args, const ArrayFunction& function, bool shapeless = false) {
    Bytes file;
    export_function(file, function, args, {.shapeless = shapeless});
    const std::vector<uint8_t> text = load_npz(file.source()).at("program").to_vector<uint8_t>();
    seeds.emplace_back(text.begin(), text.end());
  };
  // Each is short, so that one change leaves the rest valid.
#define SEED(result, ...) add({__VA_ARGS__}, [&](const ArrayList& x) { return ArrayList{result}; })
#define GRADIENT(result, ...) \
  add({__VA_ARGS__}, grad([&](const ArrayList& x) { return ArrayList{sum(result)}; }))
  const array a = counted({4, 6}), picks = counted({3}, int32), square = counted({40, 40}),
              heads = counted({1, 2, 5, 8});
  const array codes = counted({2, 7, 8}, uint32), scales = counted({2, 7, 1}), rows = counted({3, 64}),
              block = counted({2, 2});
  eval(a);
  add({a}, [](const ArrayList& x) { return ArrayList{tanh(x[0]) * 2}; }, true);
  add({a}, [](const ArrayList& x) { return ArrayList{mean(transpose(x[0]), Axes{1})}; }, true);
  SEED(where(x[0] > a, exp(x[0]), astype(arange(6), float32)), counted({4, 6}));
  SEED(argmax(x[0], 1), a);
  SEED(random::bits({5}, x[0]), random::key(1));
  SEED(concatenate({flip(x[0]), stop_gradient(x[0])}), a);
  SEED(slice_update(x[0], array(1.0), {1, 0}, {3, 6}, {1, 2}), a);
  SEED(take(x[0], x[1], 1), a, picks);
  SEED(scatter(x[0], {x[1]}, array(1.0), {0}, Update::Add), a, picks);
  SEED(matmul(x[0], transpose(x[0])), a);
  SEED(block_masked_mm(x[0], x[0], 32, x[1], x[1], x[1]), square, block);
  SEED(gather_mm(x[0], x[0], x[1], x[1]), counted({3, 4, 4}), picks);
  SEED(segmented_mm(x[0], x[0], x[1]), square, astype(block, int32));
  SEED(quantized_matmul(x[0], x[1], x[2], x[2]), rows, codes, scales);
  SEED(dequantize(x[0], x[1], x[1]), codes, scales);
  SEED(cumsum(x[0], 1), a);
  SEED(argpartition(x[0], 2), a);
  SEED(searchsorted(x[0], x[1]), picks, a);
  SEED(fft::irfft(fft::rfft2(x[0])), a);
  SEED(hadamard_transform(x[0]), rows);
  SEED(conv2d(x[0], x[0], {2}, {1}), heads);
  GRADIENT(conv1d(x[0], x[1], 2, 1, 1, 2), counted({1, 7, 4}), counted({6, 3, 2}));
  SEED(fast::scaled_dot_product_attention(x[0], x[0], x[0], 0.5, {true, 3, x[1], x[2]}), heads,
       counted({5, 5}), counted({2}));
  GRADIENT(fast::scaled_dot_product_attention(x[0], x[0], x[0], 0.5), heads);
  SEED(linalg::qr(x[0]).first, a);
  SEED(linalg::solve_triangular(x[0], x[0]), block);
  SEED(view(x[0], uint8), a);
  return seeds;
}

/// The operands are ones, of shapes that suit the subscripts. Any bytes after a '#' spoil their lengths.
bool contracts(const std::string& bytes) try {
  const std::string subscripts = bytes.substr(0, bytes.find('#'));
  std::string_view spoilers = std::string_view(bytes).substr(std::min(subscripts.size() + 1, bytes.size()));
  const bool spoiled = !spoilers.empty();
  std::string inputs = subscripts;
  std::erase(inputs, ' ');
  std::istringstream terms(inputs.substr(0, inputs.find("->")) + ",");
  std::set<char> labels;
  double terms_summed = 1, elements = 1;
  ArrayList operands;
  for (std::string term; std::getline(terms, term, ',');) {
    // An ellipsis stands for two axes.
    if (const size_t dots = term.find("..."); dots != std::string::npos) term.replace(dots, 3, "12");
    Shape shape;
    for (const char label : term) {
      int64_t length = label == 'z' ? 0 : static_cast<uint8_t>(label) % 3 + 1;
      if (!spoilers.empty()) length = std::exchange(spoilers, spoilers.substr(1))[0] & 3;
      shape.push_back(length);
      if (labels.insert(label).second) terms_summed *= length, elements *= spoiled ? 3 : std::max(length, 1L);
    }
    operands.push_back(ones(shape, operands.size() % 3 == 1 ? float64 : int32));
  }
  // Choosing a path is cubic in their number.
  if (operands.size() > 16) return false;
  einsum_path(subscripts, operands);
  const array result = einsum(subscripts, operands);
  if (elements <= kMostElements && sum(result).item<double>() != terms_summed && !spoiled)
    throw std::logic_error("einsum gives a wrong sum");
  return true;
} catch (const std::invalid_argument&) {
  return false;
}

std::vector<std::string> einsum_seeds() {
  return {"ij,jk->ik", "ii", "...ij, ...jk", "abc,cd,dB,b->Ba", ",i->", "az,zb", "ij,j#2313"};
}

constexpr Parser kParsers[] = {{"npy", loads<npy>, npy_seeds},
                               {"npz", loads<npz>, npz_seeds},
                               {"safetensors", loads<safetensors>, safetensors_seeds},
                               {"gguf", loads<gguf>, gguf_seeds},
                               {"function", imports, function_seeds},
                               {"einsum", contracts, einsum_seeds}};

}  // namespace

std::span<const Parser> parsers() { return kParsers; }

}  // namespace wootz::testing
