// Attention over the F16 cache, in one pass with a running softmax. A row's slots can be split between blocks, so that
// a single token still fills the GPU. Positions are read from device memory, so the grids never change.
#include <cfloat>

#include "pi/cuda/kernels/warp.cuh"

namespace pi::detail::gpu {
namespace {

constexpr int threads = 128;

template <class Arguments>
__device__ __half* slot_of(const Arguments& a, Half* all, int head, int slot) {
  return reinterpret_cast<__half*>(all) + (std::int64_t{head} * a.cache.slots + slot) * a.heads.size;
}

// Grid: query heads and then key heads, rows. A thread takes a pair of values.
__global__ void rotate_and_store_kernel(const __grid_constant__ NewKeys a, int query_heads) {
  const int token = blockIdx.y, pair = threadIdx.x, size = a.heads.size, key_head = blockIdx.x - query_heads;
  const Row row = a.rows[token];
  const bool neox = a.heads.rope == RopeStyle::neox;
  const int first = neox ? pair : 2 * pair, second = neox ? pair + size / 2 : 2 * pair + 1;
  float sine = 0, cosine = 1;
  if (a.heads.rope != RopeStyle::none)
    sincosf(static_cast<float>(row.position) * a.heads.frequencies[pair], &sine, &cosine);
  float* head = key_head < 0 ? a.queries[token] + blockIdx.x * size : a.keys[token] + key_head * size;
  const float x = head[first] * cosine - head[second] * sine, y = head[first] * sine + head[second] * cosine;
  if (key_head < 0) {
    head[first] = x, head[second] = y;
    return;
  }
  __half *keys = slot_of(a, a.cache.keys, key_head, row.slot), *values = slot_of(a, a.cache.values, key_head, row.slot);
  const float* value = a.values[token] + key_head * size;
  keys[first] = __float2half(x), keys[second] = __float2half(y);
  values[first] = __float2half(value[first]), values[second] = __float2half(value[second]);
}

// A softmax-weighted sum so far: sum / total, with both scaled by exp(-peak).
struct Running {
  float peak = -FLT_MAX, total = 0, sum = 0;

  __device__ void merge(float other_peak, float other_total, float other_sum) {
    const float both = fmaxf(peak, other_peak), own = __expf(peak - both), other = __expf(other_peak - both);
    *this = {both, own * total + other * other_total, own * sum + other * other_sum};
  }

  __device__ float mean() const { return total == 0 ? 0 : sum / total; }
};

// Grid: heads, rows, splits. A team of lanes, with 8 values each, takes a slot.
__global__ void __launch_bounds__(threads) attend_kernel(const __grid_constant__ Attention a, int team_size) {
  constexpr int in_flight = 4;
  const int head = blockIdx.x, token = blockIdx.y, size = a.heads.size;
  const int key_head = head / (a.heads.count / a.heads.key_count);
  const int teams = threads / team_size, team = threadIdx.x / team_size, offset = threadIdx.x % team_size * 8;
  const SlotRange visible = a.to_source ? a.rows[token].source : a.rows[token].visible;
  const int own_slot = a.rows[token].slot;
  const int length = max(in_flight * teams, pieces(visible.end - visible.begin, a.splits));
  const int begin = visible.begin + blockIdx.z * length, end = min(visible.end, begin + length);

  float query[8] = {}, sums[8] = {}, peak = -FLT_MAX, total = 0;
  if (offset < size) load_floats(a.queries[token] + head * size + offset, query);
  for (int first = begin; first < end; first += in_flight * teams) {
    uint4 keys[in_flight], values[in_flight];
#pragma unroll
    for (int turn = 0; turn < in_flight; ++turn) {
      const int slot = min(first + turn * teams + team, end - 1), at = min(offset, size - 8);
      keys[turn] = load<uint4>(slot_of(a, a.cache.keys, key_head, slot) + at);
      values[turn] = load<uint4>(slot_of(a, a.cache.values, key_head, slot) + at);
    }
#pragma unroll
    for (int turn = 0; turn < in_flight; ++turn) {
      float key[8], value[8], score = 0;
      widen_halves(keys[turn], key), widen_halves(values[turn], value);
#pragma unroll
      for (int i = 0; i < 8; ++i) score += query[i] * key[i];
      score = warp_sum(score, team_size) * a.heads.scale;
      const int slot = first + turn * teams + team;
      if (slot >= end) continue;
      if (a.heads.bias != nullptr) score += a.heads.bias_at(head, slot - own_slot);
      const float raised = fmaxf(peak, score), kept = __expf(peak - raised), weight = __expf(score - raised);
      peak = raised, total = total * kept + weight;
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[i] = sums[i] * kept + weight * value[i];
    }
  }

  __shared__ float peaks[threads], totals[threads], all_sums[threads * 8];
  if (offset == 0) peaks[team] = peak, totals[team] = total;
#pragma unroll
  for (int i = 0; i < 8; ++i) all_sums[threadIdx.x * 8 + i] = sums[i];
  __syncthreads();
  for (int i = threadIdx.x; i < size; i += threads) {
    Running all;
    for (int other = 0; other < teams; ++other)
      all.merge(peaks[other], totals[other], all_sums[other * team_size * 8 + i]);
    if (a.splits == 1) {
      a.out[token][head * size + i] = all.mean();
      continue;
    }
    float* partial = a.partials[(token * a.heads.count + head) * a.splits + blockIdx.z];
    partial[i] = all.sum;
    if (i == 0) partial[size] = all.peak, partial[size + 1] = all.total;
  }
}

// Grid: heads, rows.
__global__ void merge_splits_kernel(const __grid_constant__ Attention a) {
  const int head = blockIdx.x, token = blockIdx.y, size = a.heads.size;
  Running all;
#pragma unroll 8
  for (int split = 0; split < a.splits; ++split) {
    const float* partial = a.partials[(token * a.heads.count + head) * a.splits + split];
    all.merge(partial[size], partial[size + 1], partial[threadIdx.x]);
  }
  a.out[token][head * size + threadIdx.x] = all.mean();
}

}  // namespace

void rotate_and_store(const NewKeys& new_keys, Stream stream) {
  const Heads& heads = new_keys.heads;
  const int query_heads = new_keys.queries.data != nullptr ? heads.count : 0;
  const dim3 grid(query_heads + heads.key_count, new_keys.keys.rows);
  rotate_and_store_kernel<<<grid, heads.size / 2, 0, stream>>>(new_keys, query_heads);
}

void attend(const Attention& attention, Stream stream) {
  const Heads& heads = attention.heads;
  const int rows = attention.queries.rows;
  int team_size = 1;
  while (team_size * 8 < heads.size) team_size *= 2;
  attend_kernel<<<dim3(heads.count, rows, attention.splits), threads, 0, stream>>>(attention, team_size);
  if (attention.splits > 1) merge_splits_kernel<<<dim3(heads.count, rows), heads.size, 0, stream>>>(attention);
}

}  // namespace pi::detail::gpu
