// Products for a few tokens, which are bound by memory: dense and listed rows, and the sum of weighted rows.
#pragma once

#include <algorithm>

#include "pi/cuda/kernels/readers.cuh"

namespace pi::detail::gpu {

inline constexpr int row_warps = 4;

template <class Q>
__device__ inline float dot_run(const RowProduct& product, const std::byte* row, int token, int run) {
  float sum = 0;
  if constexpr (takes_int8<Q>) {
    const ByteRun weights = Reader<Q>::unpack(row, product.x.columns, run);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      unsigned x[4];
      load_words(product.rounded.values[token], 2 * run + half, x);
      int whole = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        whole = __dp4a(static_cast<int>(weights.words[4 * half + i]), static_cast<int>(x[i]), whole);
      sum += weights.scales[half] * static_cast<float>(whole);
    }
    sum *= load<float>(product.rounded.scales[token], run);
  } else {
    float weights[8], x[8];
    Reader<Q>::decode(row, product.x.columns, run, weights);
    load_floats(product.x[token] + 8 * run, x);
#pragma unroll
    for (int i = 0; i < 8; ++i) sum += weights[i] * x[i];
  }
  return sum;
}

// Grid: tokens, groups of rows, targets. Tokens vary fastest, so they read a row together and share it in the cache.
template <class Q>
__global__ void __launch_bounds__(row_warps* warp_size)
    multiply_rows_kernel(const __grid_constant__ RowProduct product) {
  const Target& target = product.targets[blockIdx.z];
  const int token = blockIdx.x, count = listed_count(product.selection, token, target.weights.rows);
  const int runs = product.x.columns / Reader<Q>::width;
  for (int index = blockIdx.y * row_warps + threadIdx.y; index < count; index += gridDim.y * row_warps) {
    const int row = listed(product.selection, token, index);
    if (target.finish == Finish::gate && target.out[token][row] == 0) continue;
    float sum = 0;
    for (int first = threadIdx.x; first < runs; first += 4 * warp_size) {
#pragma unroll
      for (int run = first; run < first + 4 * warp_size; run += warp_size) {  // branch-free, so all four loads fly
        const float part = dot_run<Q>(product, target.weights[row], token, min(run, runs - 1));
        sum += run < runs ? part : 0;
      }
    }
    sum = warp_sum(sum);
    if (threadIdx.x == 0) finish(target, token, row, sum);
  }
}

template <class Q>
void multiply_rows(const RowProduct& product, Stream stream) {
  int rows = 0;
  for (int i = 0; i < product.count; ++i) rows = std::max(rows, product.targets[i].weights.rows);
  const dim3 grid(product.x.rows, std::min(pieces(rows, row_warps), 8192), product.count);
  multiply_rows_kernel<Q><<<grid, dim3(warp_size, row_warps), 0, stream>>>(product);
}

inline constexpr int accumulate_warps = 8;

// Grid: spans of 32 runs, splits, tokens. The warps of all splits take the listed neurons in turn. Each looks at 32
// of its neurons at once, and reads the rows of those that are not zero, four at a time.
template <class Q>
__global__ void __launch_bounds__(accumulate_warps* warp_size)
    accumulate_rows_kernel(Weights weights, Floats values, Lists selection, Floats partials) {
  constexpr int width = Reader<Q>::width;
  const int lane = threadIdx.x, token = blockIdx.z, warps = gridDim.y * accumulate_warps;
  const int run = min(blockIdx.x * warp_size + lane, weights.columns / width - 1);
  const int count = listed_count(selection, token, weights.rows);
  float sums[width] = {};
  for (int first = blockIdx.y * accumulate_warps + threadIdx.y; first < count; first += warps * warp_size) {
    const int index = first + lane * warps, own_row = index < count ? listed(selection, token, index) : 0;
    const float own_value = index < count ? values[token][own_row] : 0;
    for (unsigned firing = __ballot_sync(whole_warp, own_value != 0); firing != 0;) {
      int source = 0;
#pragma unroll
      for (int turn = 0; turn < 4; ++turn, firing &= firing - 1) {
        if (firing != 0) source = __ffs(firing) - 1;  // with none left, the last row again, times zero
        const float value = __shfl_sync(whole_warp, firing != 0 ? own_value : 0, source);
        float row[width];
        Reader<Q>::decode(weights[__shfl_sync(whole_warp, own_row, source)], weights.columns, run, row);
#pragma unroll
        for (int i = 0; i < width; ++i) sums[i] += value * row[i];
      }
    }
  }

  __shared__ float shared[accumulate_warps][warp_size][width + 1];  // padded against bank conflicts
#pragma unroll
  for (int i = 0; i < width; ++i) shared[threadIdx.y][lane][i] = sums[i];
  __syncthreads();
  for (int i = threadIdx.y * warp_size + lane; i < warp_size * width; i += accumulate_warps * warp_size) {
    const int column = blockIdx.x * warp_size * width + i;
    float total = 0;
    for (int warp = 0; warp < accumulate_warps; ++warp) total += shared[warp][i / width][i % width];
    if (column < weights.columns) partials[token * gridDim.y + blockIdx.y][column] = total;
  }
}

template <class Q>
void accumulate_rows(Weights weights, Floats values, Lists selection, Floats partials, Stream stream) {
  const dim3 grid(pieces(weights.columns, warp_size * Reader<Q>::width), partials.rows / values.rows, values.rows);
  accumulate_rows_kernel<Q>
      <<<grid, dim3(warp_size, accumulate_warps), 0, stream>>>(weights, values, selection, partials);
}

}  // namespace pi::detail::gpu
