// Operations on rows of activations: norms, and the compaction of chosen neurons. A block takes a row.
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "pi/cuda/kernels/warp.cuh"

namespace pi::detail::gpu {
namespace {

constexpr int threads = 1024;

__global__ void __launch_bounds__(threads) rms_norm_kernel(Floats x, const float* gain, float epsilon, Floats out) {
  using Reduce = cub::BlockReduce<float, threads>;
  __shared__ Reduce::TempStorage storage;
  __shared__ float factor;
  const float* row = x[blockIdx.x];
  float squares = 0;
  for (int i = threadIdx.x; i < x.columns; i += threads) squares += row[i] * row[i];
  squares = Reduce(storage).Sum(squares);
  if (threadIdx.x == 0) factor = rsqrtf(squares / static_cast<float>(x.columns) + epsilon);
  __syncthreads();
  for (int i = threadIdx.x; i < x.columns; i += threads) out[blockIdx.x][i] = row[i] * factor * gain[i];
}

// Grid: spans of columns, rows.
__global__ void standardize_kernel(Floats x, const float* mean, const float* scale, Floats out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < out.columns) out[blockIdx.y][i] = i < x.columns ? (x[blockIdx.y][i] - mean[i]) * scale[i] : 0;
}

__global__ void activate_kernel(Floats x, Activation activation) {
  for (int i = threadIdx.x; i < x.columns; i += threads) x[blockIdx.x][i] = activation(x[blockIdx.x][i]);
}

__global__ void pick_rows_kernel(Floats x, const std::int32_t* indices, Floats out) {
  for (int i = threadIdx.x; i < x.columns; i += threads) out[blockIdx.x][i] = x[indices[blockIdx.x]][i];
}

// The count stays on the device, so the step can be captured.
__global__ void __launch_bounds__(threads)
    select_kernel(Floats scores, float threshold, const std::int32_t* indices, Lists out) {
  constexpr int each = 8;
  using Scan = cub::BlockScan<int, threads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  const int token = blockIdx.x, count = out.columns - 1;
  int total = 0;
  for (int start = 0; start < count; start += each * threads) {
    const int first = start + each * threadIdx.x;
    unsigned chosen = 0;
#pragma unroll
    for (int i = 0; i < each; ++i) {
      const int neuron = min(first + i, count - 1);
      const float score = scores[token][indices != nullptr ? indices[neuron] : neuron];
      chosen |= first + i < count && score >= threshold ? 1U << i : 0;
    }
    int before = 0, found = 0;
    Scan(storage).ExclusiveSum(__popc(chosen), before, found);
    for (; chosen != 0; chosen &= chosen - 1) out[token][1 + total + before++] = first + __ffs(chosen) - 1;
    total += found;
    __syncthreads();
  }
  if (threadIdx.x == 0) out[token][0] = total;
}

// Grid: spans of neurons, tokens.
__global__ void clear_unselected_kernel(Floats values, Lists selection) {
  const int token = blockIdx.y, neuron = blockIdx.x * blockDim.x + threadIdx.x, count = selection[token][0];
  if (neuron >= values.columns) return;
  int low = 0;
  for (int high = count; low < high;) {
    const int middle = (low + high) / 2;
    if (listed(selection, token, middle) < neuron) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  if (low == count || listed(selection, token, low) != neuron) values[token][neuron] = 0;
}

}  // namespace

void rms_norm(Floats x, const float* gain, float epsilon, Floats out, Stream stream) {
  if (x.rows > 0) rms_norm_kernel<<<x.rows, threads, 0, stream>>>(x, gain, epsilon, out);
}

void standardize(Floats x, const float* mean, const float* scale, Floats out, Stream stream) {
  if (x.rows > 0) standardize_kernel<<<dim3(pieces(out.columns, 256), x.rows), 256, 0, stream>>>(x, mean, scale, out);
}

void activate(Floats x, Activation activation, Stream stream) {
  if (x.rows > 0) activate_kernel<<<x.rows, threads, 0, stream>>>(x, activation);
}

void pick_rows(Floats x, const std::int32_t* indices, Floats out, Stream stream) {
  if (out.rows > 0) pick_rows_kernel<<<out.rows, threads, 0, stream>>>(x, indices, out);
}

void select(Floats scores, float threshold, const std::int32_t* indices, Lists out, Stream stream) {
  if (out.rows > 0) select_kernel<<<out.rows, threads, 0, stream>>>(scores, threshold, indices, out);
}

void clear_unselected(Floats values, Lists selection, Stream stream) {
  clear_unselected_kernel<<<dim3(pieces(values.columns, 256), values.rows), 256, 0, stream>>>(values, selection);
}

}  // namespace pi::detail::gpu
