// The AVX-512 VNNI vocabulary for the loops in rows.inl and panels.inl. It is compiled whatever the user's flags are,
// and used only where the processor has it.
#pragma once

#include "pi/cpu/kernels/x86.hpp"

#define PI_TARGET __attribute__((target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")))

namespace pi::detail::inline PI_ISA::avx512 {

using namespace x86;
using Floats = __m512;
using Ints = __m512i;
inline constexpr int lanes = 16;
inline constexpr int tile_tokens = 6;  // times two vectors of whole sums and two of float sums, in 32 registers

PI_TARGET inline Floats splat(float value) { return _mm512_set1_ps(value); }
PI_TARGET inline Ints splat(std::int32_t value) { return _mm512_set1_epi32(value); }
PI_TARGET inline Floats load(const float* at) { return _mm512_loadu_ps(at); }
PI_TARGET inline Ints load(const std::uint32_t* at) { return _mm512_loadu_si512(at); }
PI_TARGET inline void store(float* at, Floats values) { _mm512_storeu_ps(at, values); }
PI_TARGET inline Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
PI_TARGET inline Floats to_floats(Ints values) { return _mm512_cvtepi32_ps(values); }
PI_TARGET inline Floats widen(__m128i bytes) { return to_floats(_mm512_cvtepi8_epi32(bytes)); }
PI_TARGET inline float sum(Floats values) { return _mm512_reduce_add_ps(values); }

// 32 weights, which are `values` times `scale`.
struct Run {
  Floats values[2];
  float scale = 1;
};

PI_TARGET inline Run load_run(const float* at, int /*index*/) { return {{load(at), load(at + 16)}}; }

PI_TARGET inline Run load_run(const Half* at, int /*index*/) {
  return {{_mm512_cvtph_ps(load_32(at)), _mm512_cvtph_ps(load_32(at + 16))}};
}

PI_TARGET inline Run load_run(const BF16::Block* at, int /*index*/) {
  return {{_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_32(at)), 16)),
           _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_32(at + 16)), 16))}};
}

PI_TARGET inline Run load_run(const Q8_0::Block* block, int /*index*/) {
  return {{widen(load_16(block->values)), widen(load_16(block->values + 16))}, scale_of(*block)};
}

// A permutation reads only the low four bits of each index, so one instruction masks, unbiases and converts.
PI_TARGET inline Run load_run(const Q4_0::Block* block, int /*index*/) {
  const Floats levels = _mm512_setr_ps(-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7);
  const Ints bytes = _mm512_cvtepu8_epi32(load_16(block->nibbles));
  return {{_mm512_permutexvar_ps(bytes, levels), _mm512_permutexvar_ps(_mm512_srli_epi32(bytes, 4), levels)},
          scale_of(*block)};
}

PI_TARGET inline Run load_run(const Q6_K::Block* block, int index) {
  const __m256i bytes = _mm256_sub_epi8(unpack_run(*block, index), _mm256_set1_epi8(32));
  return {{widen(_mm256_castsi256_si128(bytes)) * splat(static_cast<float>(block->subscales[index / 16])),
           widen(_mm256_extracti128_si256(bytes, 1)) * splat(static_cast<float>(block->subscales[index / 16 + 1]))},
          scale_of(*block)};
}

template <class Block, class = LowBitOf<Block>>
PI_TARGET inline Run load_run(const Block* block, int index) {
  return {{widen(unpack_unit(*block, index / 32)), widen(unpack_unit(*block, 4 + index / 32))}, scale_of(*block)};
}

// Sums the products of a block's weights and activations, four to a lane and step. The instruction wants unsigned
// weights: Q4_0 stores them plus 8, and flipping the top bit of Q8_0's adds 128.
template <class Q>
struct BlockSum {
  static constexpr bool nibbles = std::same_as<Q, Q4_0>;

  PI_TARGET static Ints unbias(Ints offsets) { return nibbles ? offsets : _mm512_slli_epi32(offsets, 4); }
  PI_TARGET static Ints begin(std::int32_t offset) { return unbias(splat(offset)); }
  PI_TARGET static Ints step(Ints sums, Ints weights, Ints x) { return _mm512_dpbusd_epi32(sums, weights, x); }
  PI_TARGET static Ints end(Ints sums, Ints /*offset*/) { return sums; }
  static constexpr std::uint32_t flip = nibbles ? 0 : 0x80808080U;
};

// 16 bytes from each of four consecutive blocks.
template <class Block>
PI_TARGET inline Ints load_quarters(const void* first) {
  const auto* at = static_cast<const std::byte*>(first);
  Ints all = _mm512_castsi128_si512(load_16(at));
  all = _mm512_inserti32x4(all, load_16(at + sizeof(Block)), 1);
  all = _mm512_inserti32x4(all, load_16(at + 2 * sizeof(Block)), 2);
  return _mm512_inserti32x4(all, load_16(at + 3 * sizeof(Block)), 3);
}

// In a group's products, lanes 4b to 4b + 3 belong to block b.
PI_TARGET inline Ints block_of_lane() { return _mm512_setr_epi32(0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3); }
PI_TARGET inline Floats spread(__m128 values) {
  return _mm512_permutexvar_ps(block_of_lane(), _mm512_castps128_ps512(values));
}

template <class Q>
[[gnu::always_inline]] PI_TARGET inline Floats dot_halves(const typename Q::Block* blocks, Ints low, Ints high,
                                                          const Int8Rows& x, std::ptrdiff_t group, Floats sums) {
  using Sum = BlockSum<Q>;
  const std::int8_t* values = x.values + Int8Rows::group_size * group;
  const Ints offsets = _mm512_castsi128_si512(load_16(x.offsets + 4 * group));
  Ints total = Sum::unbias(_mm512_maskz_permutexvar_epi32(0x1111, block_of_lane(), offsets));
  total = Sum::step(Sum::step(total, low, _mm512_loadu_si512(values)), high, _mm512_loadu_si512(values + 64));
  return fma(to_floats(total), spread(scales_of_four(blocks) * _mm_loadu_ps(x.scales + 4 * group)), sums);
}

// Adds to `sums` the products of 128 weights, from value `index` of `blocks` on, and group `group` of x.
[[gnu::always_inline]] PI_TARGET inline Floats dot_group(const Q4_0::Block* blocks, int /*index*/, const Int8Rows& x,
                                                         std::ptrdiff_t group, Floats sums) {
  const Ints both = load_quarters<Q4_0::Block>(blocks->nibbles), mask = _mm512_set1_epi8(15);
  return dot_halves<Q4_0>(blocks, both & mask, _mm512_srli_epi16(both, 4) & mask, x, group, sums);
}

[[gnu::always_inline]] PI_TARGET inline Floats dot_group(const Q8_0::Block* blocks, int /*index*/, const Int8Rows& x,
                                                         std::ptrdiff_t group, Floats sums) {
  const Ints flip = _mm512_set1_epi8(-128);
  return dot_halves<Q8_0>(blocks, load_quarters<Q8_0::Block>(blocks->values) ^ flip,
                          load_quarters<Q8_0::Block>(blocks->values + 16) ^ flip, x, group, sums);
}

[[gnu::always_inline]] PI_TARGET inline Floats dot_group(const Q6_K::Block* block, int index, const Int8Rows& x,
                                                         std::ptrdiff_t group, Floats sums) {
  const Q6_K::Place at = Q6_K::place(index);
  const Ints low = _mm512_loadu_si512(block->low + at.low), nibble = _mm512_set1_epi8(15), top = _mm512_set1_epi8(0x30);
  Ints high = _mm512_broadcast_i64x4(load_32(block->high + at.high));
  high = _mm512_mask_srli_epi16(high, 0xFFFF0000U, high, 2);
  const Ints front = (low & nibble) | (_mm512_slli_epi16(high, 4) & top);  // runs 0 and 1
  const Ints back = (_mm512_srli_epi16(low, 4) & nibble) | (high & top);   // runs 2 and 3
  const Ints halves[2] = {_mm512_shuffle_i64x2(front, back, 0x88), _mm512_shuffle_i64x2(front, back, 0xDD)};
  const Floats subscales = widen(load_8(block->subscales + index / 16));
  Floats total = splat(0.0F);
#pragma GCC unroll 2
  for (int half = 0; half < 2; ++half) {
    const Ints values = _mm512_loadu_si512(x.values + Int8Rows::group_size * group + 64 * half), zero = splat(0);
    const Ints products = _mm512_sub_epi32(_mm512_dpbusd_epi32(zero, halves[half], values),
                                           _mm512_dpbusd_epi32(zero, _mm512_set1_epi8(32), values));
    const Ints subscale_of_lane = _mm512_slli_epi32(block_of_lane(), 1) | splat(half);
    total = fma(to_floats(products), _mm512_permutexvar_ps(subscale_of_lane, subscales), total);
  }
  return fma(total, spread(_mm_loadu_ps(x.scales + 4 * group) * scale_of(*block)), sums);
}

template <class Block, class Q = LowBitOf<Block>>
[[gnu::always_inline]] PI_TARGET inline Floats dot_group(const Block* block, int /*index*/, const Int8Rows& x,
                                                         std::ptrdiff_t group, Floats sums) {
  Ints total = splat(0);
#pragma GCC unroll 2
  for (int half = 0; half < 2; ++half) {
    const auto [byte, shift] = Q::place_of_unit(4 * half);
    const Ints shifts = _mm512_setr_epi64(0, 0, 1, 1, 2, 2, 3, 3) * Q::bits + shift;
    const Ints codes = _mm512_srlv_epi64(_mm512_broadcast_i32x4(load_16(block->codes + byte)), shifts);
    total = _mm512_dpbusd_epi32(total, codes & _mm512_set1_epi8(Q::top),
                                _mm512_loadu_si512(x.values + Int8Rows::group_size * group + 64 * half));
  }
  const __m128 scales = _mm_loadu_ps(x.scales + 4 * group);
  const Floats shift = spread(_mm_cvtepi32_ps(load_16(x.offsets + 4 * group)) * scales * (Q::top / 32.0F));
  return fma(fma(to_floats(total), spread(scales + scales), shift), splat(scale_of(*block)), sums);
}

#include "pi/cpu/kernels/panels.inl"
#include "pi/cpu/kernels/rows.inl"

}  // namespace pi::detail::inline PI_ISA::avx512

#undef PI_TARGET
