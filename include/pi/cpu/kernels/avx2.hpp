// The AVX2 vocabulary for the loops in rows.inl and panels.inl. It is compiled whatever the user's flags are, and
// used only where the processor has it.
#pragma once

#include "pi/cpu/kernels/x86.hpp"

#define PI_TARGET __attribute__((target("avx2,fma,f16c")))

namespace pi::detail::inline PI_ISA::avx2 {

using namespace x86;
using Floats = __m256;
using Ints = __m256i;
inline constexpr int lanes = 8;
inline constexpr int tile_tokens = 4;  // times two vectors of sums, in 16 registers

PI_TARGET inline Floats splat(float value) { return _mm256_set1_ps(value); }
PI_TARGET inline Ints splat(std::int32_t value) { return _mm256_set1_epi32(value); }
PI_TARGET inline Floats load(const float* at) { return _mm256_loadu_ps(at); }
PI_TARGET inline Ints load(const std::uint32_t* at) { return load_32(at); }
PI_TARGET inline void store(float* at, Floats values) { _mm256_storeu_ps(at, values); }
PI_TARGET inline Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
PI_TARGET inline Floats to_floats(Ints values) { return _mm256_cvtepi32_ps(values); }
PI_TARGET inline Floats widen(__m128i bytes) { return to_floats(_mm256_cvtepi8_epi32(bytes)); }

// 32 weights, which are `values` times `scale`.
struct Run {
  Floats values[4];
  float scale = 1;
};

PI_TARGET inline Run load_run(const float* at, int /*index*/) {
  return {{load(at), load(at + 8), load(at + 16), load(at + 24)}};
}

PI_TARGET inline Run load_run(const Half* at, int /*index*/) {
  Run run;
  for (int i = 0; i < 4; ++i) run.values[i] = _mm256_cvtph_ps(load_16(at + 8 * i));
  return run;
}

PI_TARGET inline Run load_run(const BF16::Block* at, int /*index*/) {
  Run run;
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    run.values[i] = _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_16(at + 8 * i)), 16));
  }
  return run;
}

PI_TARGET inline Run load_run(const Q8_0::Block* block, int /*index*/) {
  const std::int8_t* at = block->values;
  return {{widen(load_8(at)), widen(load_8(at + 8)), widen(load_8(at + 16)), widen(load_8(at + 24))}, scale_of(*block)};
}

PI_TARGET inline Run load_run(const Q4_0::Block* block, int /*index*/) {
  // Flipping its top bit makes a nibble two's complement; it is then converted at the top of a 32-bit lane.
  const Ints bytes = _mm256_broadcastsi128_si256(load_16(block->nibbles)) ^ _mm256_set1_epi8(-0x78);
  const Ints low = _mm256_slli_epi16(bytes, 4) & _mm256_set1_epi8(-16), high = bytes & _mm256_set1_epi8(-16);
  const Ints first = _mm256_slli_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), 24) | splat(0x808080);
  const Ints second = first | splat(8 << 24);
  return {{to_floats(_mm256_shuffle_epi8(low, first)), to_floats(_mm256_shuffle_epi8(low, second)),
           to_floats(_mm256_shuffle_epi8(high, first)), to_floats(_mm256_shuffle_epi8(high, second))},
          scale_of(*block) * 0x1p-28F};
}

PI_TARGET inline Run load_run(const Q6_K::Block* block, int index) {
  const Ints bytes = _mm256_sub_epi8(unpack_run(*block, index), _mm256_set1_epi8(32));
  Run run{{}, scale_of(*block)};
  for (int half = 0; half < 2; ++half) {
    const __m128i part = half == 0 ? _mm256_castsi256_si128(bytes) : _mm256_extracti128_si256(bytes, 1);
    const Floats subscale = splat(static_cast<float>(block->subscales[index / 16 + half]));
    run.values[2 * half] = widen(part) * subscale;
    run.values[2 * half + 1] = widen(_mm_unpackhi_epi64(part, part)) * subscale;
  }
  return run;
}

template <class Block, class = LowBitOf<Block>>
PI_TARGET inline Run load_run(const Block* block, int index) {
  const __m128i low = unpack_unit(*block, index / 32), high = unpack_unit(*block, 4 + index / 32);
  return {{widen(low), widen(_mm_unpackhi_epi64(low, low)), widen(high), widen(_mm_unpackhi_epi64(high, high))},
          scale_of(*block)};
}

// Sums the products of a block's weights and activations, four to a lane and step.
template <class Q>
struct BlockSum;

// Eight steps of nibbles fit in 16 bits, so they are widened only at the end.
template <>
struct BlockSum<Q4_0> {
  PI_TARGET static Ints begin(std::int32_t /*offset*/) { return _mm256_setzero_si256(); }
  PI_TARGET static Ints step(Ints sums, Ints weights, Ints x) {
    return _mm256_add_epi16(sums, _mm256_maddubs_epi16(weights, x));
  }
  PI_TARGET static Ints end(Ints sums, Ints offset) {
    return _mm256_add_epi32(_mm256_madd_epi16(sums, _mm256_set1_epi16(1)), offset);
  }
  static constexpr std::uint32_t flip = 0;
};

// The instruction wants one side unsigned, so the weights' signs move to the activations.
template <>
struct BlockSum<Q8_0> {
  PI_TARGET static Ints begin(std::int32_t /*offset*/) { return _mm256_setzero_si256(); }
  PI_TARGET static Ints step(Ints sums, Ints weights, Ints x) {
    const Ints pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(x, weights));
    return _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
  }
  PI_TARGET static Ints end(Ints sums, Ints /*offset*/) { return sums; }
  static constexpr std::uint32_t flip = 0;
};

PI_TARGET inline Ints load_pair(const void* first, const void* second) {
  return _mm256_set_m128i(load_16(second), load_16(first));
}

// The products of two blocks and their part of x, not yet ended: the first block's in the lower half.
PI_TARGET inline Ints dot_pair(const Q4_0::Block* blocks, const std::int8_t* x) {
  const Ints both = load_pair(blocks[0].nibbles, blocks[1].nibbles), mask = _mm256_set1_epi8(15);
  return BlockSum<Q4_0>::step(_mm256_maddubs_epi16(both & mask, load_32(x)), _mm256_srli_epi16(both, 4) & mask,
                              load_32(x + 64));
}

PI_TARGET inline Ints dot_pair(const Q8_0::Block* blocks, const std::int8_t* x) {
  using Sum = BlockSum<Q8_0>;
  const Ints low = Sum::step(Sum::begin(0), load_pair(blocks[0].values, blocks[1].values), load_32(x));
  return Sum::step(low, load_pair(blocks[0].values + 16, blocks[1].values + 16), load_32(x + 64));
}

// Adds to `sums` the products of 128 weights, from value `index` of `blocks` on, and group `group` of x.
template <class Block>
  requires std::same_as<Block, Q4_0::Block> || std::same_as<Block, Q8_0::Block>
[[gnu::always_inline]] PI_TARGET inline Floats dot_group(const Block* blocks, int /*index*/, const Int8Rows& x,
                                                         std::ptrdiff_t group, Floats sums) {
  const std::int8_t* values = x.values + Int8Rows::group_size * group;
  const Ints front = dot_pair(blocks, values), back = dot_pair(blocks + 2, values + 32);
  const Ints even = _mm256_unpacklo_epi64(front, back), odd = _mm256_unpackhi_epi64(front, back);
  const Ints block_of_lane = _mm256_setr_epi32(0, 0, 2, 2, 1, 1, 3, 3);
  Ints total = _mm256_add_epi32(even, odd);
  if constexpr (std::same_as<Block, Q4_0::Block>) {
    const Ints offsets =
        _mm256_permutevar8x32_epi32(_mm256_castsi128_si256(load_16(x.offsets + 4 * group)), block_of_lane);
    total = BlockSum<Q4_0>::end(_mm256_add_epi16(even, odd), _mm256_srai_epi32(offsets, 1));
  }
  const __m128 scales = scales_of_four(blocks) * _mm_loadu_ps(x.scales + 4 * group);
  return fma(to_floats(total), _mm256_permutevar8x32_ps(_mm256_castps128_ps256(scales), block_of_lane), sums);
}

[[gnu::always_inline]] PI_TARGET inline Floats dot_group(const Q6_K::Block* block, int index, const Int8Rows& x,
                                                         std::ptrdiff_t group, Floats sums) {
  Floats group_sums = splat(0.0F);
#pragma GCC unroll 4
  for (int run = 0; run < 4; ++run, index += 32) {
    const std::int8_t* at = x.values + Int8Rows::group_size * group + 16 * run;
    const Ints values = load_pair(at, at + 64);
    const Ints pairs = _mm256_sub_epi16(_mm256_maddubs_epi16(unpack_run(*block, index), values),
                                        _mm256_maddubs_epi16(_mm256_set1_epi8(32), values));
    const Ints subscales = _mm256_set_m128i(_mm_set1_epi16(block->subscales[index / 16 + 1]),
                                            _mm_set1_epi16(block->subscales[index / 16]));
    group_sums = fma(to_floats(_mm256_madd_epi16(pairs, subscales)), splat(x.scales[4 * group + run]), group_sums);
  }
  return fma(group_sums, splat(scale_of(*block)), sums);
}

// The products of two consecutive units' codes and their part of x, in 16 bits.
template <class Block, class Q = LowBitOf<Block>>
PI_TARGET inline Ints dot_units(const Block& block, int unit, const std::int8_t* x) {
  const auto [byte, shift] = Q::place_of_unit(unit);
  const Ints shifts = _mm256_setr_epi64x(shift, shift, shift + Q::bits, shift + Q::bits);
  const Ints codes = _mm256_srlv_epi64(_mm256_broadcastsi128_si256(load_16(block.codes + byte)), shifts);
  return _mm256_maddubs_epi16(codes & _mm256_set1_epi8(Q::top), load_32(x + 16 * unit));
}

template <class Block, class Q = LowBitOf<Block>>
[[gnu::always_inline]] PI_TARGET inline Floats dot_group(const Block* block, int /*index*/, const Int8Rows& x,
                                                         std::ptrdiff_t group, Floats sums) {
  const std::int8_t* values = x.values + Int8Rows::group_size * group;
  const Ints front = _mm256_add_epi16(dot_units(*block, 0, values), dot_units(*block, 4, values));
  const Ints back = _mm256_add_epi16(dot_units(*block, 2, values), dot_units(*block, 6, values));
  const Ints both = _mm256_add_epi16(_mm256_unpacklo_epi64(front, back), _mm256_unpackhi_epi64(front, back));
  const Ints block_of_lane = _mm256_setr_epi32(0, 0, 2, 2, 1, 1, 3, 3);
  const Ints offsets =
      _mm256_permutevar8x32_epi32(_mm256_castsi128_si256(load_16(x.offsets + 4 * group)), block_of_lane);
  const Floats scales =
      _mm256_permutevar8x32_ps(_mm256_castps128_ps256(_mm_loadu_ps(x.scales + 4 * group)), block_of_lane);
  const Floats shift = to_floats(offsets) * scales * splat(Q::top / 16.0F);
  return fma(fma(to_floats(_mm256_madd_epi16(both, _mm256_set1_epi16(2))), scales, shift), splat(scale_of(*block)),
             sums);
}

#include "pi/cpu/kernels/panels.inl"
#include "pi/cpu/kernels/rows.inl"

}  // namespace pi::detail::inline PI_ISA::avx2

#undef PI_TARGET
