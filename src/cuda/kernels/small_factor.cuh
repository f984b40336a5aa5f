// Factorizations of many matrices of `side` up to 32, stored by columns. Each has a team of
// `kLanes` threads within a warp, one for each row.

#pragma once

#include "reduce.cuh"

template <class T, int kLanes, int kThreads>
struct SmallMatrix {
  static constexpr int kTeams = kThreads / kLanes;
  using Columns = T[kLanes][kLanes + 1];

  /// A team beyond the last repeats its work, since all of a warp must take part in a shuffle.
  __forceinline__ SmallMatrix(Index side, Index teams)
      : side(side), row(threadIdx.x % kLanes), team(Index(blockIdx.x) * kTeams + threadIdx.x / kLanes) {
    stores = team < teams && row < side;
    team = op::minimum(team, teams - 1);
  }

  __forceinline__ Columns& load(const T* all) const {
    __shared__ Columns matrices[kTeams];
    Columns& a = matrices[threadIdx.x / kLanes];
    for (int column = 0; column < side && row < side; ++column) a[column][row] = all[at(team, column)];
    __syncwarp();
    return a;
  }
  __forceinline__ void store(const Columns& a, T* all) const {
    for (int column = 0; column < side && stores; ++column) all[at(team, column)] = a[column][row];
  }
  __forceinline__ Index at(Index matrix, int column) const { return (matrix * side + column) * side + row; }

  __forceinline__ void lu(const T* in, T* out, u32* swaps, u32* origins) const {
    Columns& a = load(in);
    // Where this thread's row of the input has gone.
    int place = row;
    for (int step = 0; step < side; ++step) {
      reducer::argmax<T> largest;
      if (row >= step && row < side) largest.take(op::abs(a[step][row]), row);
      Team<kLanes, kTeams, false>{}.join(largest);
      const int chosen = largest.result();
      place = place == step ? chosen : place == chosen ? step : place;
      if (stores && row == step) swaps[team * side + step] = chosen;
      __syncwarp();
      if (row < side) {
        const T moved = a[row][step];
        a[row][step] = a[row][chosen];
        a[row][chosen] = moved;
      }
      __syncwarp();
      if (row > step && row < side && a[step][step] != 0) {
        const T share = a[step][row] /= a[step][step];
        for (int column = step + 1; column < side; ++column)
          a[column][row] = ::fma(-share, a[column][step], a[column][row]);
      }
      __syncwarp();
    }
    store(a, out);
    if (stores) origins[team * side + place] = row;
  }

  __forceinline__ void cholesky(const T* in, T* out, u64* first_failure) const {
    Columns& a = load(in);
    for (int step = 0; step < side; ++step) {
      const T square = a[step][step], root = op::sqrt(square);
      if (!(square > 0)) atomicMin(first_failure, u64(team));
      __syncwarp();
      if (row >= step && row < side) a[step][row] = row == step ? root : a[step][row] / root;
      __syncwarp();
      for (int column = step + 1; column <= row && row < side; ++column)
        a[column][row] = ::fma(-a[step][row], a[step][column], a[column][row]);
      __syncwarp();
    }
    store(a, out);
  }

  /// Here a team has one of a matrix's `columns` right-hand sides.
  template <bool kUpper, bool kUnit>
  __forceinline__ void solve(const T* triangles, const T* in, T* out, Index columns,
                             u64* first_failure) const {
    const Index matrix = team / columns;
    T x = row < side ? in[team * side + row] : T(0);
    for (int done = 0; done < side; ++done) {
      const int step = kUpper ? side - 1 - done : done;
      const T entry = row < side ? triangles[at(matrix, step)] : T(0);
      if (!kUnit && row == step) {
        if (entry == 0) atomicMin(first_failure, u64(matrix));
        x /= entry;
      }
      const T known = from_words<T>(
          [&](int i) { return __shfl_sync(~0U, reinterpret_cast<const u32*>(&x)[i], step, kLanes); });
      if (kUpper ? row < step : row > step) x = ::fma(-entry, known, x);
    }
    if (stores) out[team * side + row] = x;
  }

  int side, row;
  Index team;
  bool stores;
};
