// Small tools that the kernels share.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "pi/cuda/operations.hpp"

namespace pi::detail::gpu {

inline constexpr int warp_size = 32;
inline constexpr unsigned whole_warp = 0xFFFFFFFFU;

PI_PORTABLE int pieces(int total, int piece) { return (total + piece - 1) / piece; }

// Over aligned groups of `width` lanes, a power of two. Every lane gets its group's result.
__device__ inline float warp_sum(float value, int width = warp_size) {
  for (int offset = width / 2; offset > 0; offset /= 2) value += __shfl_xor_sync(whole_warp, value, offset);
  return value;
}

__device__ inline float warp_max(float value, int width = warp_size) {
  for (int offset = width / 2; offset > 0; offset /= 2)
    value = fmaxf(value, __shfl_xor_sync(whole_warp, value, offset));
  return value;
}

// Element `index` of the Ts at `data`, through the read-only cache.
template <class T>
__device__ inline T load(const void* data, int index = 0) {
  return __ldg(static_cast<const T*>(data) + index);
}

__device__ inline void widen_halves(const uint4& halves, float (&out)[8]) {
  const unsigned pairs[4] = {halves.x, halves.y, halves.z, halves.w};
#pragma unroll
  for (int i = 0; i < 8; ++i)
    out[i] = __half2float(__ushort_as_half(static_cast<unsigned short>(pairs[i / 2] >> i % 2 * 16)));
}

__device__ inline void load_floats(const float* at, float (&out)[8]) {
  const float4 low = load<float4>(at), high = load<float4>(at, 1);
  out[0] = low.x, out[1] = low.y, out[2] = low.z, out[3] = low.w;
  out[4] = high.x, out[5] = high.y, out[6] = high.z, out[7] = high.w;
}

// The number of a token's selected neurons, and the index of the i-th.
__device__ inline int listed_count(const Lists& selection, int token, int all) {
  return selection.data != nullptr ? selection[token][0] : all;
}

__device__ inline int listed(const Lists& selection, int token, int i) {
  return selection.data != nullptr ? selection[token][1 + i] : i;
}

__device__ inline void finish(const Target& target, int token, int row, float value) {
  if (target.bias != nullptr) value += target.bias[row];
  float& out = target.out[token][row];
  switch (target.finish) {
    case Finish::replace: out = value; break;
    case Finish::add: out += value; break;
    case Finish::activate: out = target.activation(value); break;
    case Finish::gate: out *= target.activation.on_both ? target.activation(value) : value; break;
  }
}

}  // namespace pi::detail::gpu
