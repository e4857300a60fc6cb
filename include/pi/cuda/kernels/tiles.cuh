// Products for many tokens, on the tensor cores. A square of weights is decoded to F16 in shared memory and used for
// 128 tokens, so no decoded copy of a matrix takes GPU memory. Sums are kept in F32.
#pragma once

#include <mma.h>

#include <type_traits>

#include "pi/cuda/kernels/readers.cuh"

namespace pi::detail::gpu {

inline constexpr int tile_tokens = 128;  // 32 for each warp
inline constexpr int tile_side = 64;
inline constexpr int tile_stride = tile_side + 8;  // padded against bank conflicts
inline constexpr int tile_threads = tile_tokens;

// Whatever is outside the matrix becomes zero.
template <class Q>
__device__ inline void load_weight_tile(const Weights& weights, int first_row, int first_column, __half* tile) {
  constexpr int width = Reader<Q>::width, runs = tile_side / width;
#pragma unroll
  for (int index = threadIdx.x; index < tile_side * runs; index += tile_threads) {
    const int row = index / runs, column = index % runs * width;
    float values[width] = {};
    if (first_row + row < weights.rows && first_column + column < weights.columns) {
      Reader<Q>::decode(weights[first_row + row], weights.columns, (first_column + column) / width, values);
    }
#pragma unroll
    for (int i = 0; i < width; i += 8) {
      alignas(16) __half2 pairs[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) pairs[j] = __floats2half2_rn(values[i + 2 * j], values[i + 2 * j + 1]);
      *reinterpret_cast<uint4*>(tile + row * tile_stride + column + i) = *reinterpret_cast<const uint4*>(pairs);
    }
  }
}

__device__ inline void load_token_tile(const Rows<Half>& x, int first_token, int first_column, __half* tile) {
#pragma unroll
  for (int turn = 0; turn < tile_side / 8; ++turn) {
    const int index = turn * tile_threads + threadIdx.x, token = index / 8, column = index % 8 * 8;
    const bool inside = first_token + token < x.rows && first_column + column < x.columns;
    *reinterpret_cast<uint4*>(tile + token * tile_stride + column) =
        inside ? load<uint4>(x[first_token + token] + first_column + column) : uint4{};
  }
}

// Grid: tiles of tokens, tiles of outputs.
template <class Q, bool ByNeuron>
__global__ void __launch_bounds__(tile_threads)
    multiply_tiles_kernel(const __grid_constant__ Target target, HalfRows x) {
  namespace mma = nvcuda::wmma;
  __shared__ alignas(32) __half tokens[tile_tokens * tile_stride];
  __shared__ alignas(32) __half weights[tile_side * tile_stride];
  const int warp = threadIdx.x / warp_size, first_token = blockIdx.x * tile_tokens,
            first_output = blockIdx.y * tile_side;

  mma::fragment<mma::accumulator, 16, 16, 16, float> sums[2][4];
#pragma unroll
  for (int i = 0; i < 8; ++i) mma::fill_fragment(sums[i / 4][i % 4], 0);
  for (int depth = 0; depth < x.values.columns; depth += tile_side) {
    load_token_tile(x.values, first_token, depth, tokens);
    load_weight_tile<Q>(target.weights, ByNeuron ? depth : first_output, ByNeuron ? first_output : depth, weights);
    __syncthreads();
#pragma unroll
    for (int k = 0; k < tile_side; k += 16) {
      mma::fragment<mma::matrix_a, 16, 16, 16, __half, mma::row_major> left[2];
      mma::fragment<mma::matrix_b, 16, 16, 16, __half, std::conditional_t<ByNeuron, mma::row_major, mma::col_major>>
          right;
#pragma unroll
      for (int m = 0; m < 2; ++m)
        mma::load_matrix_sync(left[m], tokens + (32 * warp + 16 * m) * tile_stride + k, tile_stride);
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        mma::load_matrix_sync(right, weights + (ByNeuron ? k * tile_stride + 16 * n : 16 * n * tile_stride + k),
                              tile_stride);
#pragma unroll
        for (int m = 0; m < 2; ++m) mma::mma_sync(sums[m][n], left[m], right, sums[m][n]);
      }
    }
    __syncthreads();
  }

  // A fragment's layout is opaque, so results leave through the warp's part of the tokens' tile, 16 tokens at a time.
  float* square = reinterpret_cast<float*>(tokens + 32 * warp * tile_stride);
#pragma unroll
  for (int m = 0; m < 2; ++m) {
#pragma unroll
    for (int n = 0; n < 4; ++n) mma::store_matrix_sync(square + 16 * n, sums[m][n], tile_stride, mma::mem_row_major);
    __syncwarp();
    for (int i = threadIdx.x % warp_size; i < 16 * tile_side; i += warp_size) {
      const int token = first_token + 32 * warp + 16 * m + i / tile_side, output = first_output + i % tile_side;
      if (token >= target.out.rows || output >= target.out.columns) continue;
      finish(target, token, output, square[i / tile_side * tile_stride + i % tile_side] * x.scales[token]);
    }
    __syncwarp();
  }
}

template <class Q>
void multiply_tiles(const Target& target, const HalfRows& x, bool by_neuron, Stream stream) {
  const auto kernel = by_neuron ? multiply_tiles_kernel<Q, true> : multiply_tiles_kernel<Q, false>;
  const dim3 grid(pieces(target.out.rows, tile_tokens), pieces(target.out.columns, tile_side));
  kernel<<<grid, tile_threads, 0, stream>>>(target, x);
}

}  // namespace pi::detail::gpu
