// What the AVX2 and AVX-512 kernels share: the steps that are no wider than one block.
#pragma once

#include <array>
#include <cfloat>
#include <cstring>

#include "pi/core/tensor.hpp"  // includes <immintrin.h>, without its warnings
#include "pi/cpu/kernels/table.hpp"
#include "pi/quant/quant.hpp"

#define PI_TARGET __attribute__((target("avx2,fma,f16c")))

namespace pi::detail::inline PI_ISA::x86 {

// Looking a scale up costs no vector instruction, and those are what the row kernels run out of.
inline const std::array<float, 65536> half_values = []() noexcept {
  std::array<float, 65536> values{};
  for (std::size_t bits = 0; bits < values.size(); ++bits)
    values[bits] = Half{static_cast<std::uint16_t>(bits)}.value();
  return values;
}();

PI_TARGET inline float scale_of(const auto& block) { return half_values[block.scale.bits]; }

PI_TARGET inline __m128i load_8(const void* at) { return _mm_loadl_epi64(static_cast<const __m128i*>(at)); }
PI_TARGET inline __m128i load_16(const void* at) { return _mm_loadu_si128(static_cast<const __m128i*>(at)); }
PI_TARGET inline __m256i load_32(const void* at) { return _mm256_loadu_si256(static_cast<const __m256i*>(at)); }

// Loading from 2b bytes before block b puts its scale in word b.
PI_TARGET inline __m128 scales_of_four(const auto* blocks) {
  const auto* at = reinterpret_cast<const std::byte*>(blocks);
  constexpr std::size_t step = sizeof *blocks - 2;
  const __m128i three = _mm_blend_epi16(_mm_blend_epi16(load_16(at), load_16(at + step), 2), load_16(at + 2 * step), 4);
  return _mm_cvtph_ps(_mm_blend_epi16(three, load_16(at + 3 * step), 8));
}

PI_TARGET inline float sum(__m256 values) {
  __m128 folded = _mm256_castps256_ps128(values) + _mm256_extractf128_ps(values, 1);
  folded += _mm_movehl_ps(folded, folded);
  return _mm_cvtss_f32(folded + _mm_movehdup_ps(folded));
}

PI_TARGET inline float largest(__m256 values) {
  __m128 folded = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
  folded = _mm_max_ps(folded, _mm_movehl_ps(folded, folded));
  return _mm_cvtss_f32(_mm_max_ps(folded, _mm_movehdup_ps(folded)));
}

// The 32 values of a Q6_K block from `index` on, each plus 32.
PI_TARGET inline __m256i unpack_run(const Q6_K::Block& block, int index) {
  const Q6_K::Place at = Q6_K::place(index);
  const __m256i low = _mm256_srli_epi16(load_32(block.low + at.low), at.low_shift) & _mm256_set1_epi8(15);
  const __m256i high = _mm256_srli_epi16(load_32(block.high + at.high), at.high_shift) & _mm256_set1_epi8(3);
  return low | _mm256_slli_epi16(high, 4);
}

// The 16 values of a unit of Q1 or Q2, as signed bytes.
template <class Block, class Q = LowBitOf<Block>>
PI_TARGET inline __m128i unpack_unit(const Block& block, int unit) {
  const auto [byte, shift] = Q::place_of_unit(unit);
  const __m128i codes = _mm_srl_epi16(load_16(block.codes + byte), _mm_cvtsi32_si128(shift)) & _mm_set1_epi8(Q::top);
  return _mm_sub_epi8(_mm_add_epi8(codes, codes), _mm_set1_epi8(Q::top));
}

PI_TARGET inline void quantize(const float* x, int columns, const Int8Rows& out) {
  const int blocks = columns / 32;
  if (const int last = blocks / 4 * 4; last < blocks) {
    std::fill_n(out.values + Int8Rows::value_index(last), Int8Rows::group_size, 0);
    std::fill_n(out.scales + last, 4, 0.0F);
    std::fill_n(out.offsets + last, 4, 0);
  }
  for (int block = 0; block < blocks; ++block, x += 32) {
    __m256 parts[4], magnitude = _mm256_setzero_ps(), total = _mm256_setzero_ps();
    for (int i = 0; i < 4; ++i) {
      parts[i] = _mm256_loadu_ps(x + 8 * i);
      magnitude = _mm256_max_ps(magnitude, _mm256_andnot_ps(_mm256_set1_ps(-0.0F), parts[i]));
    }
    const float scale = std::max(largest(magnitude) / 127, FLT_MIN);
    __m256i rounded[4];
    for (int i = 0; i < 4; ++i) {
      rounded[i] = _mm256_cvtps_epi32(parts[i] * _mm256_set1_ps(1 / scale));
      total += _mm256_cvtepi32_ps(rounded[i]);
    }
    const __m256i bytes = _mm256_permutevar8x32_epi32(
        _mm256_packs_epi16(_mm256_packs_epi32(rounded[0], rounded[1]), _mm256_packs_epi32(rounded[2], rounded[3])),
        _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    const int position = Int8Rows::position(block, blocks);
    std::int8_t* first_half = out.values + Int8Rows::value_index(position);
    _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(first_half + 64), reinterpret_cast<__m128i*>(first_half), bytes);
    out.scales[position] = scale + 0 * sum(parts[0] + parts[1] + parts[2] + parts[3]);  // a NaN must not get lost
    out.offsets[position] = _mm_cvtss_si32(_mm_set_ss(-8 * sum(total)));
  }
}

PI_TARGET inline void to_half(const float* x, int count, Half* out) {
  int i = 0;
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(x + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i), halves);
  }
  for (; i < count; ++i) out[i] = Half::from(x[i]);
}

// Loading rows r and r + 4 into the halves of one register leaves a 4 x 4 transposition within each half.
PI_TARGET inline void transpose(Strided<const float> from, int rows, int columns, Strided<float> to) {
  for (int row = 0; row < rows; row += 8) {
    for (int column = 0; column < columns; column += 4) {
      __m256 in[4];
#pragma GCC unroll 4
      for (int r = 0; r < 4; ++r) in[r] = _mm256_loadu2_m128(from[row + r + 4] + column, from[row + r] + column);
      const __m256 pairs[] = {_mm256_unpacklo_ps(in[0], in[1]), _mm256_unpacklo_ps(in[2], in[3]),
                              _mm256_unpackhi_ps(in[0], in[1]), _mm256_unpackhi_ps(in[2], in[3])};
#pragma GCC unroll 2
      for (int c = 0; c < 4; c += 2) {
        _mm256_storeu_ps(to[column + c] + row, _mm256_shuffle_ps(pairs[c], pairs[c + 1], 0x44));
        _mm256_storeu_ps(to[column + c + 1] + row, _mm256_shuffle_ps(pairs[c], pairs[c + 1], 0xEE));
      }
    }
  }
}

// Bytes 4 * word to 4 * word + 3 of a block once it is unpacked: unsigned for Q4_0, signed for Q8_0.
inline std::uint32_t unpack_word(const Q4_0::Block& block, int word) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, block.nibbles + 4 * (word % 4), 4);
  return bits >> (word / 4 * 4) & 0x0F0F0F0FU;
}

inline std::uint32_t unpack_word(const Q8_0::Block& block, int word) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, block.values + 4 * word, 4);
  return bits;
}

}  // namespace pi::detail::inline PI_ISA::x86

#undef PI_TARGET
