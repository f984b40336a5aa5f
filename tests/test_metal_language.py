"""Metal's types, functions and syntax, one thread at a time."""

import numpy as np
import pytest
import wootz.core as mx
from custom_kernels import build, check, check_table, launch
from support import DTYPES, EPSILON, FLOATS, put, rounded, sample, wide

COUNT = 50


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_every_dtype_as_array_scalar_and_initial_value(rng):
    values = {dtype: sample(rng, 5, dtype) for dtype in DTYPES}
    inputs = {f"x_{dtype}": put(each, dtype) for dtype, each in values.items()}
    inputs |= {f"stored_{dtype}": put(each[0], dtype) for dtype, each in values.items()}
    inputs |= {f"number_{dtype}": mx.array(1, getattr(mx, dtype)) for dtype in DTYPES}
    source = "uint i = thread_position_in_grid.x;" + "".join(
        f"y_{t}[i] = x_{t}[i]; y_{t}[5] = stored_{t}; y_{t}[6] = number_{t};" for t in DTYPES
    )
    results = launch(source, inputs, {f"y_{t}": (19, t) for t in DTYPES}, 5, init_value=3)
    check(
        results, [rounded([*each, each[0], 1, *[3] * 12], dtype) for dtype, each in values.items()]
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_floats(dtype, rng):
    x, y = (wide(rounded(rng.uniform(low, 0.9, COUNT), dtype)) for low in (-0.9, 0.1))
    same = "cos cosh sin sinh tan tanh exp exp2 log1p floor ceil trunc rint fabs abs sign"
    table = {f"{name}(x)": getattr(np, name)(x) for name in same.split()}
    table |= {f"metal::{name}(y)": getattr(np, name)(y) for name in ["log", "log2", "log10"]}
    table |= {f"a{name}(x)": getattr(np, f"arc{name}")(x) for name in ["sin", "tan", "tanh"]}
    t = np.clip(x * 2, 0, 1)
    table |= {
        "precise::sqrt(y)": np.sqrt(y),
        "metal::precise::rsqrt(y)": y**-0.5,
        "fast::cos(x)": np.cos(x),
        "fast::exp(x)": np.exp(x),
        "fast::log(y)": np.log(y),
        "fast::divide(x, y)": x / y,
        "exp10(x)": 10**x,
        "sinpi(x)": np.sin(np.pi * x),
        "pow(y, x)": y**x,
        "powr(y, 2)": y**2,
        "atan2(x, y)": np.arctan2(x, y),
        "fmod(x, y)": np.fmod(x, y),
        "copysign(y, x)": np.copysign(y, x),
        "round(T(2.5))": 3,
        "fma(x, y, x)": x * y + x,
        "mix(x, y, T(0.25))": x + (y - x) / 4,
        "clamp(x, 0, y)": np.clip(x, 0, y),
        "saturate(2 * x)": t,
        "smoothstep(T(0), T(0.5), x)": t * t * (3 - 2 * t),
        "step(y, x)": x >= y,
        "fract(x)": x - np.floor(x),
        "max(x, T(NAN)) + min<T>(x, y)": x + np.minimum(x, y),
        "median3(x, y, T(0))": np.median([x, y, 0 * x], 0),
        "select(x, y, x < 0)": np.where(x < 0, y, x),
        "x < 0 ? y : i % 2 ? 0.5 : 0": np.where(x < 0, y, np.arange(COUNT) % 2 / 2),
        "ldexp(x, 3)": x * 8,
        "(sincos(x, z), z)": np.cos(x),
        "(z = x, z += y, z *= 2, z -= 1.0f, -z / 2)": 0.5 - x - y,
        "isnan(T(NAN)) + 2 * isinf(x / 0) + 4 * isfinite(x) + 8 * signbit(x)": 7 + 8 * (x < 0),
        "numeric_limits<T>::epsilon()": EPSILON[dtype],
        "Limits<T>::min": -np.inf,
        "Limits<T>::finite_max": mx.finfo(getattr(mx, dtype)).max,
        "is_same_v<decltype(exp(x) * 2), T> && is_floating_point<T>::value": 1,
    }
    inputs = {"xs": put(x, dtype), "ys": put(y, dtype)}
    template = [("T", getattr(mx, dtype))]
    check_table(table, "T x = xs[i], y = ys[i], z;", inputs, COUNT, dtype, 4, template=template)


def test_halves_round_as_they_do_in_metal():
    values = [0.1, -1e-6, 3e-8, 6.1e-5, 2049, 2051, 65519, 65520, -3.4e38]
    header = f"""
    constant half halves[] = {{{", ".join(map(str, values))}}};
    static constant constexpr bfloat bfloats[] = {{{", ".join(map(str, values))}}};
    constexpr constant float widened[] = {{{", ".join(f"half({each})" for each in values)}}};"""
    x = np.float32(values)
    table = {
        "halves[i]": rounded(x, "float16"),
        "widened[i]": rounded(x, "float16"),
        "half(x[i])": rounded(x, "float16"),
        "bfloats[i]": rounded(x, "bfloat16"),
        "bfloat16_t(x[i])": rounded(x, "bfloat16"),
        "2048.0h + 1": 2048,
        "2048.h + 1.0f": 2049,
        "256.0bf + 1e0bf": 256,
        "as_type<ushort>(-2.0h) + sizeof(1.0) + 0x1e": 0xC000 + 4 + 30,
    }
    check_table(table, "", {"x": put(x)}, len(x), "float32", header=header)


def test_functions_of_integers(rng):
    x, y = rng.integers(1, 2**32, (2, COUNT))
    signed = x.astype(np.int32).astype(np.int64)
    table = {
        "popcount(x)": np.bitwise_count(x),
        "clz(ushort(x >> 20))": [16 - int(each >> 20).bit_length() for each in x],
        "ctz(x) + ctz(uchar(0))": np.bitwise_count((x & -x) - 1) + 8,
        "reverse_bits(x)": [int(f"{each:032b}"[::-1], 2) for each in x],
        "rotate(x, 5u)": (x << 5 | x >> 27) % 2**32,
        "mulhi(x, y)": [int(a) * int(b) >> 32 for a, b in zip(x, y, strict=True)],
        "mulhi(int(x), 1000)": signed * 1000 >> 32,
        "absdiff(x, y)": abs(x - y),
        "hadd(x, y)": (x + y) // 2,
        "rhadd(x, y)": (x + y + 1) // 2,
        "addsat(x, y)": np.minimum(x + y, 2**32 - 1),
        "subsat(x, y)": np.maximum(x - y, 0),
        "extract_bits(x, 4, 8)": x >> 4 & 255,
        "extract_bits(int(x), 8, 8)": (x >> 8).astype(np.int8),
        "insert_bits(x, y, 4, 8)": x & ~0xFF0 | y << 4 & 0xFF0,
        "abs(long(int(x)) << 20)": abs(signed << 20),
        "max(ulong(x) << 30 | 1, ulong(y) << 30)": np.maximum(x << 30 | 1, y << 30),
        "as_type<char4>(x).y": (x >> 8).astype(np.int8),
        "long(numeric_limits<short>::min()) + Limits<uint>::max + INT_MIN": 2**31 - 2**15 - 1,
        "ceildiv(i, 7)": -(-np.arange(COUNT) // 7),
    }
    inputs = {"xs": put(x, "uint32"), "ys": put(y, "uint32")}
    check_table(table, "uint x = xs[i], y = ys[i];", inputs, COUNT, "int64")


def test_vectors_and_matrices(rng):
    u, v = wide(sample(rng, (2, COUNT, 4), "float16"))
    x, y, z, w = u.T
    setup = """
    float4 u = ((const device float4*)us)[i], t;
    const half4 h = reinterpret_cast<device const vec<half, 4>*>(vs)[i];
    auto v = float4(h);
    float3 p = *(const device packed_float3*)(us + 4 * i + 1);
    float2x2 m = float2x2(u.xy, u.zw);
    Pair pair = {u.xy, 3};"""
    table = {
        "(u * v + 1).z": z * v[:, 2] + 1,
        "(2 / -u)[i % 4]": -2 / u[np.arange(COUNT), np.arange(COUNT) % 4],
        "u.wzy.x + u.ga.g + p.b": 3 * w,
        "dot(u.xyz, v.zyx)": (u[:, :3] * v[:, 2::-1]).sum(1),
        "(t = u, t.zx = v.xy, t.xw *= 2.0f, t.x + t.z + t.w)": 2 * v[:, 1] + v[:, 0] + 2 * w,
        "(t = 1, t.xy = t.yx + u.xy, t += u, t[1])": 1 + 2 * y,
        "float4(1, u.zw, h.x).z + float3(7).y": w + 7,
        "exp(u).y + metal::max(u, 0.0f).w + fast::exp(v.xy).x": np.exp(y)
        + np.maximum(w, 0)
        + np.exp(v[:, 0]),
        "select(u, v, u < v).y": np.maximum(y, v[:, 1]),
        "any(u > 1) + 2 * all(u.xyz > -1 && u.xyz < 1)": (u > 1).any(1)
        + 2 * (abs(u[:, :3]) < 1).all(1),
        "(int4(u * 9) >> 1 & 3).x": np.trunc(x * 9).astype(int) >> 1 & 3,
        "(h * h).w": rounded(v[:, 3] ** 2, "float16"),
        "length(u) + distance(u, v)": np.linalg.norm(u, axis=1) + np.linalg.norm(u - v, axis=1),
        "normalize(p).x": y / np.linalg.norm(u[:, 1:], axis=1),
        "cross(p, v.xyz).y": np.cross(u[:, 1:], v[:, :3])[:, 1],
        "(m * v.xy).x + (v.xy * m).x": 2 * x * v[:, 0] + (z + y) * v[:, 1],
        "(m * transpose(m) - 2 * float2x2(1))[0][0]": x * x + z * z - 2,
        "determinant(float3x3(p, v.xyz, u.xyz))": np.linalg.det(
            np.stack([u[:, 1:], v[:, :3], u[:, :3]], 1)
        ),
        "pair.rg.y + pair.ab": y + 3,
        "sizeof(float3) + sizeof(packed_float3) + alignof(half4) + sizeof(uchar3)": 40,
        "(complex64_t(u.x, u.y) * complex64_t(u.z, u.w) / 2).imag": (x * w + y * z) / 2,
    }
    # A member that is named like a swizzle stays a member.
    header = "struct Pair { float2 rg; int ab; };"
    inputs = {"us": put(u), "vs": put(v, "float16")}
    check_table(table, setup, inputs, COUNT, "float32", 8, header=header)


def test_address_spaces_attributes_and_directives():
    header = """
    #include <metal_stdlib>
    #include <metal_simdgroup_matrix>
    using namespace metal;
    #define UNROLLED _Pragma("clang loop unroll(full)")
    #define SCRATCH(name) \\
        threadgroup float name[4][2]
    #if 0
    simdgroup_float8x8 unused; // It's never compiled.
    #endif
    constant constexpr int N = 4;
    constant float2 steps[2] = {float2(1, 2), {3, 4}};
    typedef threadgroup float* Shared;
    METAL_FUNC float first(const device float* p) { return p[0]; }
    METAL_FUNC float first(const constant float* p) { return p[0]; }
    METAL_FUNC float second(threadgroup const float p[2]) { return p[1]; }
    struct Total {
        void add(const thread float& x) thread { value += x; }
        float get() const threadgroup { return value; }
        float value = 0;
    };
    template <typename T, enable_if_t<is_integral_v<T>, bool> = true>
    [[clang::always_inline]] inline void twice(thread T& x [[maybe_unused]]) { x *= 2; }
    static inline float sigmoid(float x) { return 1 / (1 + ::exp(-x)); }
    """
    source = """
    SCRATCH(rows);
    alignas(8) threadgroup array<vec<int, 2>, N * 2> pairs;  /* threadgroup device */
    threadgroup float (&row)[2] = rows[3];
    Shared flat = &rows[0][0];
    uint i = thread_index_in_threadgroup;
    flat[i] = x[i];
    pairs[i] = int2(i, count);
    threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
    thread Total total;
    UNROLLED for (int j = 0; j < N; ++j) total.add(((threadgroup float2*)flat)[j].x);
    #pragma clang loop unroll_count(2)
    for (int j = 0; j < 2; ++j) total.add(steps[j].y);
    int n = pairs[7 - i].x + pairs[0].y;
    twice(n);
    if constexpr (SKIP) T::nothing();
    device float& result = out[i];
    result = total.get() + first(x + 1) + second(row) + n + sigmoid(0) + (BIG >> 40);
    """
    template = [("SKIP", False), ("T", mx.int8), ("BIG", 2**40)]
    inputs = {"x": mx.arange(8.0), "count": 5}
    results = launch(source, inputs, {"out": (8, "float32")}, 8, header=header, template=template)
    check(results, [12 + 6 + 1 + 7 + 2 * (12 - np.arange(8)) + 0.5 + 1])


@pytest.mark.parametrize("mode", ["safe", "fast"])
def test_math_modes(mode):
    x = np.float32([1, 3, 7, np.inf])
    table = {"exp(-x[i]) + 1 / x[i] + precise::sqrt(2.0f)": np.exp(-wide(x)) + 1 / x + 2**0.5}
    check_table(table, "", {"x": put(x)}, 4, "float32", 4, compile_options={"math_mode": mode})


@pytest.mark.parametrize(
    ("header", "line", "message"),
    [
        ("", "out[0] = missing;", r'source\(3\): error: identifier "missing"'),
        ("\n/* two\nlines */ int f(device int*) { return }", "", r"header\(3\): error"),
        ("", "out[0] = as_type<float>(half(1));", "two types of one size(.|\n)*line 3 of source"),
        ("", "out[0] = float2(1).xz.x;", r"source\(3\): error"),
        ("", "float4 v; v.xy.x = 1;", r"source\(3\): error"),
        ("", "simdgroup_matrix<float, 8, 8> a;", r"source\(3\): simdgroup_matrix cannot"),
        ("", "simdgroup_half8x8 a;", "simdgroup_half8x8 cannot"),
        ("float f(texture2d<float> t);", "", r"header\(1\): texture2d cannot"),
        ("constant bool b [[function_constant(0)]];", "", "function_constant cannot"),
        ("#define TILE simdgroup_float8x8", "TILE a;", "simdgroup_float8x8"),
        ('#include "mlx/backend/metal/kernels/steel/gemm/gemm.h"', "", "steel/gemm/gemm.h"),
        ("#define FAST threadgroup", "FAST float b[2];", "threadgroup_needs_its_variable"),
        ("using Row = threadgroup float[2];", "", "threadgroup_needs_its_variable"),
        ("", "if (a[0])\n#if 1\nreturn;\n#endif\nsimd_sum(1);", "an #if that cuts"),
        ("", "if (true) { simd_sum(1)) ] ' \" /*", "does not compile"),
    ],
)
def test_errors_name_the_line(header, line, message):
    source = f"threadgroup float a[2];\n// A comment.\n{line}"
    results = launch(source, {}, {"out": (1, "float32")}, 1, header=header)
    with pytest.raises(RuntimeError, match=f"metal_kernel 'tested'(.|\n)*{message}"):
        build(*results)
