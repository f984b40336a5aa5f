// Metal's vectors and matrices.

#pragma once

#include "metal_scalars.cuh"

namespace wootz_metal::metal {
template <class T, int N, bool kPacked = false>
struct vec;
}

namespace wootz {

using wootz_metal::metal::conditional_t;
using wootz_metal::metal::vec;

/// A scalar has no lanes.
template <class T>
struct Form {
  using Element = T;
  static constexpr int kLanes = 0;
};
template <class T, int N, bool kPacked>
struct Form<vec<T, N, kPacked>> {
  using Element = T;
  static constexpr int kLanes = N;
};
template <class T>
concept Vector = Form<T>::kLanes > 0;
template <class T>
concept Numeric = Number<T> || Vector<T>;

/// What arguments become together: the first vector's form, or else the type of their sum.
template <class A, class... Rest>
struct Common : Form<A> {};
template <class A, class B, class... Rest>
struct Common<A, B, Rest...>
    : Common<
          conditional_t<Vector<A> || same<A, B>, A,
                        conditional_t<Vector<B>, B,
                                      decltype(typename Form<A>::Element() + typename Form<B>::Element())>>,
          Rest...> {};

template <class T>
__forceinline__ constexpr auto lane_of(const T& value, int lane) {
  if constexpr (Vector<T>) {
    return value[lane];
  } else {
    return value;
  }
}

/// `function` of scalars, or of each lane of vectors.
template <class Function, class... A>
__forceinline__ constexpr auto by_lane(Function function, A... arguments) {
  using T = typename Common<A...>::Element;
  constexpr int kLanes = Common<A...>::kLanes;
  static_assert(((!Vector<A> || Form<A>::kLanes == kLanes) && ...), "the vectors differ in length");
  if constexpr (kLanes == 0) {
    return function(T(arguments)...);
  } else {
    vec<decltype(function(T(lane_of(arguments, 0))...)), kLanes> result(0);
#pragma unroll
    for (int i = 0; i < kLanes; ++i) result[i] = function(T(lane_of(arguments, i))...);
    return result;
  }
}

/// A vector's storage. The constructor that takes a value says which names of the unions are live.
template <class T, int N>
struct Lanes {
  Lanes() = default;
  constexpr Lanes(int) : of{} {}
  constexpr T& operator[](int i) { return of[i]; }
  T of[N];
};
// clang-format off
template <class T>
struct Lanes<T, 2> {
  Lanes() = default;
  constexpr Lanes(int) : x(), y() {}
  constexpr T& operator[](int i) { return i == 0 ? x : y; }
  union { T x, r; }; union { T y, g; };
};
template <class T>
struct Lanes<T, 3> {
  Lanes() = default;
  constexpr Lanes(int) : x(), y(), z() {}
  constexpr T& operator[](int i) { return i == 0 ? x : i == 1 ? y : z; }
  union { T x, r; }; union { T y, g; }; union { T z, b; };
};
template <class T>
struct Lanes<T, 4> {
  Lanes() = default;
  constexpr Lanes(int) : x(), y(), z(), w() {}
  constexpr T& operator[](int i) { return i == 0 ? x : i == 1 ? y : i == 2 ? z : w; }
  union { T x, r; }; union { T y, g; }; union { T z, b; }; union { T w, a; };
};
// clang-format on

/// Lanes of a vector that are being assigned to, as in `v.zx += 1`.
template <class V, int... kLanes>
struct Part {
  using Value = vec<typename Form<V>::Element, sizeof...(kLanes)>;
  constexpr Value operator=(Value value) {
    int next = 0;
    ((whole[kLanes] = value[next++]), ...);
    return value;
  }
  // clang-format off
#define WOOTZ_UPDATE(op) \
  constexpr Value operator op##=(Value value) { return *this = Value(whole[kLanes]...) op value; }
#define WOOTZ_EACH_ARITHMETIC(F) F(+) F(-) F(*) F(/) F(%) F(&) F(|) F(^) F(<<) F(>>)
  WOOTZ_EACH_ARITHMETIC(WOOTZ_UPDATE)

  V& whole;
  // clang-format on
};

/// Three lanes take the room of four. No load is wider than 16 bytes.
constexpr int vector_alignment(int bytes) {
  int alignment = 1;
  while (alignment < bytes && alignment < 16) alignment *= 2;
  return alignment;
}

}  // namespace wootz

namespace wootz_metal::metal {

template <class T, int N, bool kPacked>
struct alignas(kPacked ? sizeof(T) : wootz::vector_alignment(sizeof(T) * N)) vec : wootz::Lanes<T, N> {
  using Lanes = wootz::Lanes<T, N>;

  vec() = default;
  template <wootz::Number U>
  __forceinline__ constexpr vec(U all) : Lanes(0) {
#pragma unroll
    for (int i = 0; i < N; ++i) (*this)[i] = T(all);
  }
  template <class U, bool kOther>
  __forceinline__ constexpr explicit(!same<T, U>) vec(vec<U, N, kOther> other) : Lanes(0) {
    put(0, other);
  }
  template <wootz::Numeric... A>
    requires(sizeof...(A) > 1 && ((wootz::Vector<A> ? wootz::Form<A>::kLanes : 1) + ...) == N)
  __forceinline__ constexpr vec(A... parts) : Lanes(0) {
    int next = 0;
    ((next = put(next, parts)), ...);
  }

  using Lanes::operator[];
  constexpr const T& operator[](int i) const { return const_cast<vec&>(*this)[i]; }

  /// `v.zx` is rewritten to one of these. The value is const so that no store to it is lost.
  template <int... kLanes>
    requires((kLanes < N) && ...)
  constexpr const vec<T, sizeof...(kLanes)> swizzle() const {
    return {(*this)[kLanes]...};
  }
  template <int... kLanes>
    requires((kLanes < N) && ...)
  constexpr wootz::Part<vec, kLanes...> part() {
    return {*this};
  }

 private:
  template <class A>
  __forceinline__ constexpr int put(int next, A value) {
#pragma unroll
    for (int i = 0; i == 0 || i < wootz::Form<A>::kLanes; ++i) (*this)[next++] = T(wootz::lane_of(value, i));
    return next;
  }
};

template <class T, int N>
using packed_vec = vec<T, N, true>;

/// `C` columns of `R` rows.
template <class T, int C, int R = C>
struct matrix {
  using Column = vec<T, R>;

  matrix() = default;
  template <wootz::Number U>
  constexpr explicit matrix(U diagonal) : columns{} {
    for (int i = 0; i < C && i < R; ++i) columns[i][i] = diagonal;
  }
  template <wootz::Vector... A>
    requires(sizeof...(A) == C)
  constexpr matrix(A... each) : columns{each...} {}
  template <wootz::Number... A>
    requires(sizeof...(A) == C * R)
  constexpr matrix(A... by_columns) : columns{} {
    int next = 0;
    ((columns[next / R][next % R] = by_columns, ++next), ...);
  }

  constexpr Column& operator[](int i) { return columns[i]; }
  constexpr const Column& operator[](int i) const { return columns[i]; }

  template <class Function>
  static constexpr matrix generate(Function column) {
    matrix result(0);
    for (int i = 0; i < C; ++i) result[i] = column(i);
    return result;
  }
  friend constexpr matrix operator+(const matrix& a, const matrix& b) {
    return generate([&](int i) { return a[i] + b[i]; });
  }
  friend constexpr matrix operator-(const matrix& a, const matrix& b) { return a + b * -1; }
  template <wootz::Number U>
  friend constexpr matrix operator*(const matrix& a, U scale) {
    return generate([&](int i) { return a[i] * scale; });
  }
  template <wootz::Number U>
  friend constexpr matrix operator*(U scale, const matrix& a) {
    return a * scale;
  }
  friend constexpr Column operator*(const matrix& a, vec<T, C> v) {
    Column sum(0);
    for (int i = 0; i < C; ++i) sum += a[i] * v[i];
    return sum;
  }
  friend constexpr vec<T, C> operator*(Column v, const matrix& a) { return transpose(a) * v; }
  template <int K>
  friend constexpr matrix<T, K, R> operator*(const matrix& a, const matrix<T, K, C>& b) {
    return matrix<T, K, R>::generate([&](int i) { return a * b[i]; });
  }
  constexpr matrix& operator+=(const matrix& b) { return *this = *this + b; }
  constexpr matrix& operator-=(const matrix& b) { return *this = *this - b; }
  template <class B>
  constexpr matrix& operator*=(const B& b) {
    return *this = *this * b;
  }

  Column columns[C];
};

template <class T, int C, int R>
constexpr matrix<T, R, C> transpose(const matrix<T, C, R>& a) {
  matrix<T, R, C> result(0);
  for (int i = 0; i < C * R; ++i) result[i % R][i / R] = a[i / R][i % R];
  return result;
}

template <class T, int N>
constexpr T determinant(const matrix<T, N, N>& a) {
  if constexpr (N == 1) {
    return a[0][0];
  } else {
    T sum = 0;
    for (int column = 0; column < N; ++column) {
      const auto minor = matrix<T, N - 1>::generate([&](int i) {
        vec<T, N - 1> rest(0);
        for (int row = 1; row < N; ++row) rest[row - 1] = a[i + (i >= column)][row];
        return rest;
      });
      sum += (column % 2 == 0 ? 1 : -1) * a[column][0] * determinant(minor);
    }
    return sum;
  }
}

template <class T, size_t N>
struct array {
  constexpr T& operator[](size_t i) { return elements[i]; }
  constexpr const T& operator[](size_t i) const { return elements[i]; }
  constexpr T* data() { return elements; }
  constexpr const T* data() const { return elements; }
  constexpr size_t size() const { return N; }
  T elements[N];
};

// clang-format off
#define WOOTZ_BINARY(op, Result)                                                       \
  template <wootz::Numeric A, wootz::Numeric B>                                        \
    requires(wootz::Vector<A> || wootz::Vector<B>)                                     \
  __forceinline__ constexpr auto operator op(A a, B b) {                               \
    return wootz::by_lane([]<class T>(T x, T y) { return Result(x op y); }, a, b);     \
  }
#define WOOTZ_ARITHMETIC(op)                                                           \
  WOOTZ_BINARY(op, T)                                                                  \
  template <class T, int N, bool kPacked, wootz::Numeric B>                            \
  __forceinline__ constexpr auto& operator op##=(vec<T, N, kPacked>& a, B b) { return a = a op b; }
#define WOOTZ_UNARY(op, Result)                                                        \
  __forceinline__ constexpr auto operator op(wootz::Vector auto a) {                   \
    return wootz::by_lane([]<class T>(T x) { return Result(op x); }, a);               \
  }
WOOTZ_EACH_ARITHMETIC(WOOTZ_ARITHMETIC)
WOOTZ_BINARY(==, bool) WOOTZ_BINARY(!=, bool) WOOTZ_BINARY(<, bool) WOOTZ_BINARY(<=, bool)
WOOTZ_BINARY(>, bool) WOOTZ_BINARY(>=, bool) WOOTZ_BINARY(&&, bool) WOOTZ_BINARY(||, bool)
WOOTZ_UNARY(+, T) WOOTZ_UNARY(-, T) WOOTZ_UNARY(~, T) WOOTZ_UNARY(!, bool)

#define WOOTZ_VECTOR(name, T, N) using name##N = vec<T, N>; using packed_##name##N = packed_vec<T, N>;
#define WOOTZ_VECTORS(name, T) WOOTZ_VECTOR(name, T, 2) WOOTZ_VECTOR(name, T, 3) WOOTZ_VECTOR(name, T, 4)
WOOTZ_VECTORS(bool, bool) WOOTZ_VECTORS(char, int8_t) WOOTZ_VECTORS(uchar, uchar) WOOTZ_VECTORS(short, short)
WOOTZ_VECTORS(ushort, ushort) WOOTZ_VECTORS(int, int) WOOTZ_VECTORS(uint, uint) WOOTZ_VECTORS(long, long)
WOOTZ_VECTORS(ulong, ulong) WOOTZ_VECTORS(half, half) WOOTZ_VECTORS(bfloat, bfloat) WOOTZ_VECTORS(float, float)

#define WOOTZ_MATRICES(T, C) \
  using T##C##x2 = matrix<T, C, 2>; using T##C##x3 = matrix<T, C, 3>; using T##C##x4 = matrix<T, C, 4>;
WOOTZ_MATRICES(half, 2) WOOTZ_MATRICES(half, 3) WOOTZ_MATRICES(half, 4)
WOOTZ_MATRICES(float, 2) WOOTZ_MATRICES(float, 3) WOOTZ_MATRICES(float, 4)
// clang-format on

}  // namespace wootz_metal::metal
