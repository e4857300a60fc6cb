// Compiles rows.cuh for the built-in formats, with the steps before and after it.
#include <cfloat>

#include "pi/cuda/kernels/rows.cuh"

namespace pi::detail::gpu {
namespace {

// A warp for each 32 values.
__global__ void round_to_int8_kernel(Floats x, Int8Rows out) {
  const int token = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
  if (column >= x.columns) return;
  const float value = x[token][column], scale = fmaxf(warp_max(fabsf(value)) / 127, FLT_MIN);
  const bool damaged = __any_sync(whole_warp, isnan(value));  // which rounding would hide
  out.values[token][column] = static_cast<std::int8_t>(__float2int_rn(value / scale));
  if (column % warp_size == 0) out.scales[token][column / warp_size] = damaged ? NAN : scale;
}

__global__ void add_partials_kernel(Floats partials, Floats y) {
  const int token = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x, splits = partials.rows / y.rows;
  if (column >= y.columns) return;
  float total = 0;
#pragma unroll 16
  for (int split = 0; split < splits; ++split) total += partials[token * splits + split][column];
  y[token][column] += total;
}

}  // namespace

void round_to_int8(Floats x, const Int8Rows& out, Stream stream) {
  round_to_int8_kernel<<<dim3(pieces(x.columns, 256), x.rows), 256, 0, stream>>>(x, out);
}

void add_partials(Floats partials, Floats y, Stream stream) {
  add_partials_kernel<<<dim3(pieces(y.columns, 64), y.rows), 64, 0, stream>>>(partials, y);
}

#define PI_INSTANTIATE(Q)                                    \
  template void multiply_rows<Q>(const RowProduct&, Stream); \
  template void accumulate_rows<Q>(Weights, Floats, Lists, Floats, Stream);
PI_FOR_EACH_FORMAT(PI_INSTANTIATE)

}  // namespace pi::detail::gpu
