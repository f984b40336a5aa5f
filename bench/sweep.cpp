// The calls of sweep_cases.py in C++. `sweep.py --cpp` runs this and asks, a line at a time:
//
//   operand NAME LAYOUT FILE   loads an operand, and answers 0
//   time M N COUNT CALL        answers with the seconds for each of so many calls, or with an error

#include <wootz/wootz.h>

#include <chrono>
#include <iostream>
#include <map>
#include <regex>

using namespace wootz;

namespace {

std::map<std::string, array> operands;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define OPERAND(name) const array& name = operands.emplace(#name, array(0)).first->second;
// clang-format off
OPERAND(x) OPERAND(y) OPERAND(near1) OPERAND(row) OPERAND(col) OPERAND(flat) OPERAND(edges) OPERAND(block)
OPERAND(taps) OPERAND(xyz) OPERAND(mask) OPERAND(rows) OPERAND(cols) OPERAND(along) OPERAND(bins)
OPERAND(start) OPERAND(a) OPERAND(b) OPERAND(spd) OPERAND(picks) OPERAND(spans) OPERAND(w) OPERAND(token)
OPERAND(heads) OPERAND(codes) OPERAND(scales) OPERAND(biases) OPERAND(fp8) OPERAND(i1) OPERAND(i2)
OPERAND(i3) OPERAND(f1) OPERAND(f2) OPERAND(f3) OPERAND(f7) OPERAND(twin) OPERAND(labels) OPERAND(gates)
OPERAND(spectra)
    // clang-format on
    int64_t m,
    n;

void finish(const array& result) { async_eval(result); }
void finish(const std::vector<array>& results) { async_eval(results); }
void finish(const std::pair<array, array>& two) { async_eval(two.first, two.second); }
void finish(const std::tuple<array, array, array>& three) {
  async_eval(get<0>(three), get<1>(three), get<2>(three));
}
void finish(const Unique& all) { async_eval(all.values, all.index, all.inverse, all.counts); }

struct Case {
  const char* call;
  void (*run)();
};

// A call that Python spells otherwise, and one that differs only in punctuation.
#define AS(python, ...) {python, [] { finish(__VA_ARGS__); }},
#define SAME(...) AS(#__VA_ARGS__, __VA_ARGS__)
#define X(op) SAME(op(x))
#define XY(op) SAME(op(x, y))
#define AXES(op) X(op) SAME(op(x, Axes{0})) SAME(op(x, Axes{1}))
#define AXIS(op) X(op) SAME(op(x, 0)) SAME(op(x, 1))
#define SPD(op) SAME(linalg::op(spd))
#define OPERANDS_1 X
#define OPERANDS_2 XY
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
const Case kCases[] = {
#define WOOTZ_OP(Name, name, arity, rule, cost, summary) OPERANDS_##arity(name)
#include <wootz/elementwise.def>
  XY(greater) XY(greater_equal) XY(logical_and) XY(logical_or) XY(logical_xor) XY(divmod) XY(isclose)
  XY(allclose) XY(vecdot) X(logical_not) X(square) X(reciprocal) X(degrees) X(radians) X(round) X(isnan)
  X(isinf) X(isfinite) X(isposinf) X(isneginf) X(nan_to_num) SAME(arccosh(near1)) SAME(where(mask, x, y))
  SAME(x * 2) SAME(x % 3) SAME(real(x) * 2) SAME(imag(x) * 2) AS("conj(x)", conjugate(x))
  SAME(astype(x, float16)) SAME(astype(x, int16)) AS("x // 3", floor_divide(x, array(3, x.dtype())))
  AS("x**2", power(x, array(2, x.dtype()))) AS("x**3", power(x, array(3, x.dtype())))
  AS("x**0.5", power(x, array(0.5, x.dtype())))
  AS("clip(x, 0, 1)", clip(x, array(0, x.dtype()), array(1, x.dtype())))

  AXES(sum) AXES(max) AXES(any) AXES(mean) AXES(var) AXES(softmax) AXES(logsumexp) AXES(count_nonzero)
  AXES(median) X(min) X(all) AS("std(x)", wootz::std(x)) SAME(prod(near1)) SAME(prod(near1, Axes{1}))
  AXIS(argmax) AXIS(argmin) AXIS(cumsum) AXIS(cummax) AXIS(cummin) AXIS(logcumsumexp) SAME(cumprod(near1, 1))
  SAME(array_equal(x, twin)) X(linalg::norm) AS("linalg.norm(x, 2, 1)", linalg::norm(x, 2.0, Axes{1}))
  SAME(fast::rms_norm(x, row, 1e-5)) SAME(fast::layer_norm(x, row, row, 1e-5))
  AXIS(sort) AXIS(argsort) SAME(sort(flat)) SAME(argsort(flat)) SAME(median(flat)) SAME(topk(x, 2))
  SAME(partition(x, 1)) SAME(argpartition(x, 1)) SAME(searchsorted(edges, flat))
  AS("unique(flat)", unique(flat).values) AS("unique_all(flat)", unique(flat)) X(minmax)

  SAME(contiguous(transpose(x))) SAME(contiguous(flip(x, Axes{1}))) SAME(contiguous(tile(x, {1, 2})))
  SAME(contiguous(repeat(x, 2, 1))) SAME(concatenate({x, y}, 0)) SAME(concatenate({x, y}, 1))
  SAME(stack({x, y}, 2)) SAME(roll(x, {1}, Axes{1})) AS("pad(x, 2)", pad(x, {{2, 2}}))
  AS("pad(x, 2, reflect)", pad(x, {{2, 2}}, "reflect")) AS("pad(x, 2, edge)", pad(x, {{2, 2}}, "edge"))
  SAME(take(x, rows, 0)) SAME(take(x, cols, 1)) SAME(take(row, along)) SAME(take_along_axis(x, along, 1))
  SAME(put_along_axis(x, along, y, 1)) AS("x[mask]", gather(x, nonzero(mask), {0, 1})) X(nonzero)
  AS("x.at[rows].add(y)", scatter(x, {rows}, y, {0}, Update::Add)) SAME(bincount(bins))
  AS("row.at[bins].add(flat)", scatter(row, {bins}, flat, {0}, Update::Add)) SAME(bincount(bins, flat))
  SAME(slice_update(x, row, start, {0})) SAME(slice(x, start, Axes{0}, Shape{2, n}))
  X(tril) X(triu) X(trace) X(diff) SAME(diag(row)) SAME(outer(col, row)) SAME(kron(block, x))
  X(flatten) X(squeeze) X(diagonal) X(transpose) X(matrix_transpose) X(unstack) X(stop_gradient)
  SAME(reshape(x, {n, m})) SAME(unflatten(x, 1, {1, n})) SAME(expand_dims(x, {0})) SAME(swapaxes(x, 0, 1))
  SAME(moveaxis(x, 0, 1)) SAME(broadcast_to(row, {m, n})) SAME(broadcast_arrays({x, row}))
  SAME(meshgrid({col, row})) SAME(as_strided(x, {2, 2}, {1, 1})) SAME(view(x, int32)) SAME(split(x, Shape{1}))
  AS("atleast_3d(x)", at_least(x, 3)) AS("x[1:, ::2]", slice(x, Shape{1, 0}, x.shape(), Shape{1, 2}))

  AS("x @ row", matmul(x, row)) AS("col @ x", matmul(col, x)) AS("a @ b", matmul(a, b)) SAME(addmm(spd, a, b))
  SAME(inner(a, b)) SAME(inner(flat, flat)) SAME(tensordot(a, b, 1)) SAME(einsum("ij,ij->i", {x, y}))
  SAME(einsum("ij,kj->ik", {a, b})) SAME(block_masked_mm(a, b)) SAME(gather_mm(stack({a, b}), b, picks))
  SAME(segmented_mm(a, b, spans)) SAME(conv1d(i1, f1)) SAME(conv2d(i2, f2)) SAME(conv3d(i3, f3))
  SAME(conv_transpose1d(i1, f1)) SAME(conv_transpose2d(i2, f2)) SAME(conv_transpose3d(i3, f3))
  AS("conv_general(i2, f2, 2, 1)", conv_general(i2, f2, {2}, {1}, {1})) SAME(conv2d(i2, f7, {1}, {3}, {1}, 32))
  SAME(convolve(flat, taps)) SAME(hadamard_transform(w)) X(to_fp8) SAME(from_fp8(fp8)) SAME(quantize(w))
  SAME(dequantize(codes, scales, biases)) SAME(quantized_matmul(token, codes, scales, biases))
  SAME(gather_qmm(token, codes, scales, biases)) SAME(qqmm(token, w)) SAME(gather_qqmm(token, w))
  SAME(fast::scaled_dot_product_attention(heads, heads, heads, 1))
  AS("fast.rope(heads, 64, False, 1e4, 1, 0)", fast::rope(heads, 64, false, 1e4, 1, array(0)))
  SAME(fast::cross_entropy(x, labels)) SAME(fast::gated_delta_update(heads, heads, heads, gates, gates))

  SPD(inv) SPD(det) SPD(slogdet) SPD(cholesky) SPD(qr) SPD(svd) SPD(eigh) SPD(eigvalsh) SPD(eig) SPD(eigvals)
  SPD(pinv) SPD(lu) SPD(lu_factor) SPD(tri_inv) SPD(cholesky_inv) SAME(linalg::solve(spd, b))
  SAME(linalg::solve_triangular(spd, b)) SAME(linalg::cross(xyz, xyz))
  X(fft::fft) X(fft::ifft) X(fft::rfft) X(fft::irfft) X(fft::fft2) X(fft::ifft2) X(fft::rfft2) X(fft::irfft2)
  X(fft::fftn) X(fft::ifftn) X(fft::rfftn) X(fft::irfftn) X(fft::fftshift) X(fft::ifftshift)
  SAME(fft::stft(flat, 8)) SAME(fft::istft(spectra))

  SAME(fft::fftfreq(m * n)) SAME(fft::rfftfreq(m * n)) SAME(bartlett(m * n)) SAME(blackman(m * n))
  SAME(hamming(m * n)) SAME(hanning(m * n)) SAME(arange(m * n)) SAME(linspace(0, 1, m * n)) SAME(eye(m, n))
  SAME(tri(m, n)) SAME(contiguous(zeros({m, n}))) SAME(contiguous(ones({m, n}))) SAME(contiguous(zeros_like(x)))
  SAME(contiguous(ones_like(x))) AS("contiguous(full((m, n), 2.0))", contiguous(full({m, n}, 2.0, float32)))
  AS("random.uniform(0, 1, (m, n))", random::uniform(array(0.0), array(1.0), {m, n}))
  AS("random.randint(0, 9, (m, n))", random::randint(array(0), array(9), {m, n}))
  AS("random.truncated_normal(-2, 2, (m, n))", random::truncated_normal(array(-2.0), array(2.0), Shape{m, n}))
  AS("random.multivariate_normal(spd[0], spd, (m,))", random::multivariate_normal(take(spd, array(0), 0), spd, {m}))
  AS("random.permutation(len(flat))", random::permutation(flat.size())) SAME(random::split(random::key(0)))
  SAME(random::normal({m, n})) SAME(random::gumbel({m, n})) SAME(random::laplace({m, n}))
  X(random::bernoulli) X(random::categorical)
};
// clang-format on

/// What is left of a call without the punctuation and the keywords that the two languages differ in.
std::string essence(const std::string& call) {
  static const std::regex differences(R"(Axes|Shape|\w+=|[^\w*/%@])");
  return std::regex_replace(call, differences, "");
}

void load_operand(const std::string& name, const std::string& layout, const std::string& file) {
  const array stored = load_safetensors(file).arrays.at("stored");
  Shape step(stored.ndim(), 1);
  if (layout == "sliced") step.back() = 2;
  array& made = operands.at(name) = slice(stored, Shape(stored.ndim(), 0), stored.shape(), step);
  if (layout == "transposed") made = matrix_transpose(stored);
  if (layout == "broadcast") made = broadcast_to(contiguous(take(stored, array(0), 0)), stored.shape());
  eval(made);
}

double seconds(void (*run)(), int calls) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point began = Clock::now();
  for (int i = 0; i < calls; ++i) run();
  synchronize();
  return std::chrono::duration<double>(Clock::now() - began).count() / calls;
}

}  // namespace

int main() {
  std::map<std::string, void (*)()> cases;
  for (const Case& each : kCases) cases[essence(each.call)] = each.run;
  std::string request, name, layout, rest;
  while (std::cin >> request) {
    try {
      if (int calls = 0; request == "time" && std::getline(std::cin >> m >> n >> calls, rest)) {
        const auto found = cases.find(essence(rest));
        if (found == cases.end()) throw std::invalid_argument("only Python has it");
        std::cout << seconds(found->second, calls) << '\n';
      } else if (std::getline(std::cin >> name >> layout >> std::ws, rest)) {
        load_operand(name, layout, rest);
        std::cout << "0\n";
      }
    } catch (const std::exception& error) {
      std::cout << error.what() << '\n';
    }
  }
}
