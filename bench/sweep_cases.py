"""The calls that sweep.py times, and their operands.

A case is `Wootz | PyTorch | NumPy`, with names looked up among the operands and then in the
library. A peer's call that is left out is the one before it, and `-` means that it has none.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Extent(NamedTuple):
    """`m` by `n` for most operands, and `matrices` for products and factorizations."""

    m: int
    n: int
    matrices: tuple[int, ...]


RANDOM = np.random.default_rng(0)


def uniform(*shape: int) -> np.ndarray:
    return RANDOM.random(shape, np.float32) * 0.9 + 0.05


def positive_definite(e: Extent) -> np.ndarray:
    a = uniform(*e.matrices)
    return (a + a.mT) / 2 + e.matrices[-1] * np.eye(e.matrices[-1], dtype=np.float32)


def images(rank: int) -> Callable[[Extent], np.ndarray]:
    return lambda e: uniform(2, *[int((e.m * e.n / 256) ** (1 / rank)) + 3] * rank, 32)


# Those in float32 take the variant's dtype.
OPERANDS: dict[str, Callable[[Extent], np.ndarray]] = {
    "x": lambda e: uniform(e.m, e.n),
    "y": lambda e: uniform(e.m, e.n),
    "near1": lambda e: 1 + uniform(e.m, e.n) / (e.m * e.n),
    "row": lambda e: uniform(e.n),
    "col": lambda e: uniform(e.m),
    "flat": lambda e: uniform(e.m * e.n // 8),
    "edges": lambda e: np.sort(uniform(1000)),
    "block": lambda e: uniform(1, 2),
    "taps": lambda e: uniform(9),
    "xyz": lambda e: uniform(e.m * e.n // 3, 3),
    "mask": lambda e: uniform(e.m, e.n) < 0.5,
    "rows": lambda e: RANDOM.integers(e.m, size=e.m),
    "cols": lambda e: RANDOM.integers(e.n, size=e.n),
    "labels": lambda e: RANDOM.integers(e.n, size=e.m),
    "along": lambda e: RANDOM.integers(e.n, size=(e.m, e.n)),
    "bins": lambda e: RANDOM.integers(e.n, size=e.m * e.n // 8),
    "start": lambda e: np.array([1]),
    "a": lambda e: uniform(*e.matrices),
    "b": lambda e: uniform(*e.matrices),
    "spd": positive_definite,
    "picks": lambda e: RANDOM.integers(2, size=4),
    "spans": lambda e: np.array([[0, e.matrices[-1] // 2], [e.matrices[-1] // 2, e.matrices[-1]]]),
    "w": lambda e: uniform(e.m, (e.n // 256 + 1) * 256),
    "token": lambda e: uniform(1, (e.n // 256 + 1) * 256),
    "heads": lambda e: uniform(1, e.n // 64 + 1, e.m // 4, 64),
    "gates": lambda e: uniform(1, e.n // 64 + 1, e.m // 4),
    "angles": lambda e: uniform(e.m // 4, 32),
    **{f"image{rank}": images(rank) for rank in (1, 2, 3)},
    **{f"filter{r}": lambda e, r=r: uniform(32, *[3] * r, 32) for r in (1, 2, 3)},
    "depthwise": lambda e: uniform(32, 7, 7, 1),
}
# Operands that each library makes from others, as `Wootz | PyTorch`.
DERIVED = {
    **{part: f"quantize(w)[{i}]" for i, part in enumerate(["codes", "scales", "biases"])},
    "spectra": "fft.stft(flat, 8) | stft(flat, 8, return_complex=True)",
    "twin": "where(mask, x, x)",
    "fp8": "to_fp8(x) | x.to(float8_e4m3fn)",
    **{f"i{r}": f"image{r} | image{r}.movedim(-1, 1)" for r in (1, 2, 3)},
    **{f"f{r}": f"filter{r} | filter{r}.movedim(-1, 1)" for r in (1, 2, 3)},
    "f7": "depthwise | depthwise.movedim(-1, 1)",
}


def each(names: str, *patterns: str) -> str:
    return "".join(f"{p.replace('$', name)}\n" for name in names.split() for p in patterns)


# By the variants that they run in: see `VARIANTS` in sweep.py.
CASES = {
    "real bool complex layout shape": each("add multiply maximum", "$(x, y)")
    + each("sum max any", "$(x)")
    + each("sum any", "$(x, 0)", "$(x, 1)")
    + """
    equal(x, y) | eq(x, y) | equal(x, y)
    max(x, 0) | amax(x, 0)
    max(x, 1) | amax(x, 1)
    where(mask, x, y)
    astype(x, float16) | x.to(float16, copy=True) | x.astype(float16)
    astype(x, int16) | x.to(int16) | x.astype(int16)
    contiguous(transpose(x)) | x.T.clone(memory_format=contiguous_format) | x.T.copy()
    contiguous(flip(x, 1)) | flip(x, [1]) | flip(x, 1).copy()
    concatenate([x, y], 0)
    concatenate([x, y], 1)
    stack([x, y], 2)
    contiguous(tile(x, (1, 2))) | tile(x, (1, 2))
    contiguous(repeat(x, 2, 1)) | repeat_interleave(x, 2, 1) | repeat(x, 2, 1)
    roll(x, 1, 1)
    pad(x, 2) | F.pad(x, [2] * 4) | pad(x, 2)
    pad(x, 2, "reflect") | F.pad(x[None], [2] * 4, "reflect") | pad(x, 2, "reflect")
    take(x, rows, 0) | x.index_select(0, rows) | take(x, rows, 0)
    take(x, cols, 1) | x.index_select(1, cols) | take(x, cols, 1)
    take(row, along)
    take_along_axis(x, along, 1) | x.gather(1, along) | take_along_axis(x, along, 1)
    put_along_axis(x, along, y, 1) | x.scatter(1, along, y) | put_along_axis(x.copy(), along, y, 1)
    x[mask]
    tril(x)
    """,
    "real bool complex": each("not_equal less minimum logical_and", "$(x, y)")
    + each("abs logical_not min all count_nonzero triu trace isnan", "$(x)")
    + """
    array_equal(x, twin) | equal(x, twin) | array_equal(x, twin)
    count_nonzero(x, 1)
    contiguous(zeros_like(x)) | zeros_like(x)
    contiguous(ones_like(x)) | ones_like(x)
    contiguous(full_like(x, 1)) | full_like(x, 1)
    pad(x, 2, "edge") | F.pad(x[None], [2] * 4, "replicate") | pad(x, 2, "edge")
    slice_update(x, row, start, (0,)) | x.select_scatter(row, 0, 1) | -
    nonzero(x)
    fft.fftshift(x)
    """,
    "real complex layout shape": each("mean cumsum", "$(x, 0)", "$(x, 1)")
    + """
    mean(x)
    var(x)
    var(x, 0)
    var(x, 1)
    cumsum(x) | cumsum(x.flatten(), 0) | cumsum(x)
    diff(x)
    vecdot(x, y) | linalg.vecdot(x, y)
    outer(col, row)
    x.at[rows].add(y) | x.index_add(0, rows, y) | add.at(x.copy(), rows, y)
    """,
    "real complex": each("subtract divide isclose", "$(x, y)")
    + each("negative square sign std", "$(x)")
    + """
    kron(block, x)
    x * 2
    x**2
    x**3
    power(x, y) | pow(x, y)
    allclose(x, y)
    prod(near1)
    prod(near1, 1)
    cumprod(near1, 1)
    row.at[bins].add(flat) | row.index_add(0, bins, flat) | add.at(row.copy(), bins, flat)
    linalg.cross(xyz, xyz)
    diag(row)
    """,
    "real layout shape": each("argmax", "$(x)", "$(x, 0)", "$(x, 1)")
    + """
    cummax(x, 1) | cummax(x, 1) | maximum.accumulate(x, 1)
    sort(x, 0)
    sort(x, 1)
    argsort(x, 1) | argsort(x, dim=1, stable=True) | argsort(x, 1, stable=True)
    topk(x, 2) | topk(x, 2) | sort(partition(x, -2)[:, -2:])
    partition(x, 1) | - | partition(x, 1)
    median(x, 1)
    """,
    "real": each("floor_divide remainder greater greater_equal less_equal", "$(x, y)")
    + each("logical_or logical_xor", "$(x, y)")
    + each("unique unique_all unique_counts unique_inverse unique_values median", "$(flat)")
    + """
    x // 3
    x % 3
    divmod(x, y) | (x // y, x % y) | divmod(x, y)
    clip(x, 0, 1)
    minmax(x) | aminmax(x) | (min(x), max(x))
    argmin(x, 1)
    cummin(x, 0) | cummin(x, 0) | minimum.accumulate(x, 0)
    sort(flat)
    argsort(flat) | argsort(flat, stable=True)
    argpartition(x, 1) | - | argpartition(x, 1)
    searchsorted(edges, flat)
    bincount(bins, flat)
    """,
    "integer bool": each("bitwise_and bitwise_or bitwise_xor", "$(x, y)")
    + "bitwise_invert(x) | bitwise_not(x)",
    "integer": each("left_shift right_shift", "$(x, y) | bitwise_$(x, y)"),
    "float complex layout shape": """
    exp(x)
    linalg.norm(x)
    linalg.norm(x, 2, 1)
    x @ row
    col @ x
    a @ b
    """,
    "float complex": each("sqrt reciprocal log log2 log10 log1p expm1 sin cos tan", "$(x)")
    + each("sinh cosh tanh arcsin arccos arctan arcsinh arctanh isinf isfinite round", "$(x)")
    + """
    arccosh(near1)
    rsqrt(x) | rsqrt(x) | 1 / sqrt(x)
    x**0.5
    addmm(spd, a, b) | addmm(spd, a, b) | spd + a @ b
    inner(a, b)
    inner(flat, flat)
    tensordot(a, b, 1)
    einsum("ij,ij->i", x, y)
    einsum("ij,kj->ik", a, b)
    """,
    "float layout shape": """
    softmax(x, 0)
    softmax(x, 1)
    logsumexp(x, 1)
    fast.rms_norm(x, row, 1e-5) | rms_norm(x, [n], row, 1e-5)
    fast.layer_norm(x, row, row, 1e-5) | layer_norm(x, [n], row, row, 1e-5)
    """,
    "float": each("ceil floor trunc erf erfinv sigmoid signbit isposinf isneginf", "$(x)")
    + each("logaddexp arctan2 copysign", "$(x, y)")
    + each("1 2 3", "conv$d(i$, f$)", "conv_transpose$d(i$, f$)")
    + """
    rint(x) | round(x) | rint(x)
    degrees(x) | rad2deg(x)
    radians(x) | deg2rad(x)
    nan_to_num(x)
    logcumsumexp(x, 1)
    fast.cross_entropy(x, labels) | F.cross_entropy(x, labels, reduction="none")
    fast.gated_delta_update(heads, heads, heads, gates, gates) | -
    conv_general(i2, f2, 2, 1) | conv2d(i2, f2, None, 2, 1)
    conv2d(i2, f7, 1, 3, 1, 32) | conv2d(i2, f7, None, 1, 3, 1, 32)
    convolve(flat, taps) | conv1d(flat[None], taps[None, None], padding=8) | convolve(flat, taps)
    block_masked_mm(a, b) | a @ b
    gather_mm(stack([a, b]), b, picks) | stack([a, b])[picks] @ b
    segmented_mm(a, b, spans) | a @ b
    hadamard_transform(w) | -
    to_fp8(x) | x.to(float8_e4m3fn)
    from_fp8(fp8) | fp8.to(bfloat16)
    quantize(w) | -
    dequantize(codes, scales, biases) | -
    quantized_matmul(token, codes, scales, biases) | token @ w.T
    gather_qmm(token, codes, scales, biases) | token @ w.T
    qqmm(token, w) | -
    gather_qqmm(token, w) | -
    fast.scaled_dot_product_attention(heads, heads, heads, scale=1) | F.scaled_dot_product_attention(heads, heads, heads)
    fast.rope(heads, 64, traditional=False, base=1e4, scale=1, offset=0) | rope(heads, angles) | -
    """,  # noqa: E501
    "lapack layout shape": each("inv det cholesky", "linalg.$(spd)")
    + each("fft rfft", "fft.$(x)")
    + "linalg.solve(spd, b)",
    "lapack": each("qr svd eigh eigvalsh eig eigvals pinv slogdet lu lu_factor", "linalg.$(spd)")
    + each("ifft irfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn ifftshift", "fft.$(x)")
    + """
    linalg.solve_triangular(spd, b) | linalg.solve_triangular(spd, b, upper=False)
    linalg.tri_inv(spd) | linalg.solve_triangular(spd, eye(len(spd)).to(spd), upper=False)
    linalg.cholesky_inv(spd) | cholesky_inverse(spd)
    """,
    "complex": """
    conj(x) | conj_physical(x) | conj(x)
    real(x) * 2
    imag(x) * 2
    """,
    "float32": each("bartlett blackman hamming", "$(m * n) | $_window(m * n) | $(m * n)")
    + each("fftfreq rfftfreq", "fft.$(m * n)")
    + """
    hanning(m * n) | hann_window(m * n) | hanning(m * n)
    arange(m * n) | arange(m * n, dtype=int32)
    linspace(0, 1, m * n)
    contiguous(zeros((m, n))) | zeros((m, n), dtype=float32)
    contiguous(ones((m, n))) | ones((m, n), dtype=float32)
    contiguous(full((m, n), 2.0)) | full((m, n), 2.0, dtype=float32)
    eye(m, n) | eye(m, n, dtype=float32)
    identity(m) | eye(m, dtype=float32)
    tri(m, n) | ones(m, n).tril_() | tri(m, n, dtype=float32)
    bincount(bins)
    fft.stft(flat, 8) | stft(flat, 8, return_complex=True)
    fft.istft(spectra) | istft(spectra, 8)
    random.uniform(0, 1, (m, n)) | rand(m, n) | rng.random((m, n), float32)
    random.normal((m, n)) | randn(m, n) | rng.standard_normal((m, n), float32)
    random.randint(0, 9, (m, n)) | randint(9, (m, n)) | rng.integers(9, size=(m, n), dtype=int32)
    random.bernoulli(x) | bernoulli(x) | rng.random((m, n), float32) < x
    random.gumbel((m, n)) | -empty(m, n).exponential_().log_() | rng.gumbel(size=(m, n))
    random.laplace((m, n)) | - | rng.laplace(size=(m, n))
    random.truncated_normal(-2, 2, (m, n)) | nn.init.trunc_normal_(empty(m, n))
    random.categorical(x) | multinomial(x.softmax(1), 1)
    random.permutation(len(flat)) | randperm(len(flat)) | rng.permutation(len(flat))
    random.multivariate_normal(spd[0], spd, (m,)) | - | rng.multivariate_normal(spd[0], spd, m)
    """,
    "view": each("flatten squeeze atleast_1d atleast_2d atleast_3d diagonal positive", "$(x)")
    + """
    reshape(x, (n, m))
    unflatten(x, 1, (1, n))
    expand_dims(x, 0) | unsqueeze(x, 0) | expand_dims(x, 0)
    transpose(x) | x.T
    matrix_transpose(x) | x.mT
    swapaxes(x, 0, 1)
    moveaxis(x, 0, 1)
    broadcast_to(row, (m, n))
    broadcast_arrays(x, row) | broadcast_tensors(x, row) | broadcast_arrays(x, row)
    meshgrid(col, row) | meshgrid(col, row, indexing="xy") | meshgrid(col, row, copy=False)
    as_strided(x, (2, 2), (1, 1))
    view(x, int32) | x.view(int32)
    split(x, [1]) | tensor_split(x, [1]) | split(x, [1])
    unstack(x) | unbind(x) | unstack(x)
    slice(x, start, (0,), (2, n)) | x.narrow(0, start[0], 2) | x[start[0] :][:2]
    stop_gradient(x) | x.detach() | x[...]
    x[1:, ::2]
    random.split(random.key(0)) | -
    """,
}

# Other names for ops that are timed above.
ALIASES = """acos acosh asin asinh atan atan2 atanh bitwise_left_shift bitwise_right_shift concat
conjugate cumulative_prod cumulative_sum empty empty_like matmul matrix_norm permute_dims pow"""
# Functions that compute no array, or that run a function or a kernel of the caller's.
NOT_OPS = r"""(set|get|new|default|clear|reset|device|save|export|import)\w*|\w*(compile|eval|stream
|_kernels?|_shapes|_path|dtype|_directory)|(as)?array|[fi]info|can_cast|result_type|checkpoint|load
|counters|cpu_targets|custom_function|depends|explanation|from_dlpack|is_available|printoptions
|synchronize|grad|value_and_grad|jvp|vjp|vmap|seed|\w*profil\w*"""
