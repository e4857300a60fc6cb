// Turns floats into the built-in formats.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <span>

#include "pi/core/error.hpp"
#include "pi/core/tensor.hpp"
#include "pi/quant/quant.hpp"

namespace pi::detail::inline PI_ISA {

template <int N>
using Values = Eigen::Array<float, N, 1>;

// Values as whole multiples, from -Limit to Limit - 1, of a scale.
template <int N, int Limit>
Values<N> levels(const Values<N>& values, float scale) {
  if (std::abs(scale) < 1e-30F) return Values<N>::Zero();
  return (values * (1 / scale)).max(-Limit).min(Limit - 1).rint();
}

// The value of largest magnitude goes to the negative end, which has one level more. A few scales near that one are
// tried, each refitted by least squares. Errors count by the value's magnitude, since large weights matter most.
template <int N, int Limit>
float fit_scale(const Values<N>& values) {
  const float low = values.minCoeff(), high = values.maxCoeff();
  const float peak = -low > high ? low : high;
  const Values<N> importance = values.abs();
  float best_scale = 0, best_gain = 0;
  for (const float slack : {0.0F, -0.5F, 0.5F, -1.0F}) {
    const Values<N> rounded = levels<N, Limit>(values, -peak / (Limit + slack));
    const float along = (importance * rounded * values).sum(), length = (importance * rounded.square()).sum();
    if (length > 0 && along / length * along > best_gain) {
      best_scale = along / length;
      best_gain = best_scale * along;
    }
  }
  return best_scale;
}

inline void encode_block(const float* values, F32::Block& block) { block = *values; }
inline void encode_block(const float* values, F16::Block& block) { block = Half::from(*values); }

inline void encode_block(const float* values, BF16::Block& block) {
  const auto bits = reinterpret_bits<std::uint32_t>(*values);
  block.bits = static_cast<std::uint16_t>((bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16);
}

inline void encode_block(const float* source, Q8_0::Block& block) {
  const Values<32> values(source);
  block.scale = Half::from(values.abs().maxCoeff() / 127);
  const Values<32> rounded = levels<32, 128>(values, block.scale.value());
  for (int i = 0; i < 32; ++i) block.values[i] = static_cast<std::int8_t>(rounded[i]);
}

inline void encode_block(const float* source, Q4_0::Block& block) {
  const Values<32> values(source);
  block.scale = Half::from(fit_scale<32, 8>(values));
  const Values<32> rounded = levels<32, 8>(values, block.scale.value()) + 8;
  for (int i = 0; i < 16; ++i) block.nibbles[i] = static_cast<std::uint8_t>(rounded[i] + 16 * rounded[i + 16]);
}

inline void encode_block(const float* source, Q6_K::Block& block) {
  Values<16> scales;
  for (int part = 0; part < 16; ++part) scales[part] = fit_scale<16, 32>(Values<16>(source + 16 * part));
  block = {};
  block.scale = Half::from(scales.abs().maxCoeff() / 127);
  const Values<16> subscales = levels<16, 128>(scales, block.scale.value());
  for (int part = 0; part < 16; ++part) {
    block.subscales[part] = static_cast<std::int8_t>(subscales[part]);
    const Values<16> rounded = levels<16, 32>(Values<16>(source + 16 * part), block.scale.value() * subscales[part]);
    for (int i = 0; i < 16; ++i) {
      const Q6_K::Place at = Q6_K::place(16 * part + i);
      const int value = static_cast<int>(rounded[i]) + 32;
      block.low[at.low] |= (value & 15) << at.low_shift;
      block.high[at.high] |= (value >> 4) << at.high_shift;
    }
  }
}

// The scale that suits Gaussian values of this root mean square.
template <class Q>
float low_bit_scale(float size) {
  return size * (Q::bits == 1 ? 0.798F : 0.498F);
}

// The code of the level nearest to a value, which is in units of the scale.
template <class Q>
int low_bit_code(float value) {
  return static_cast<int>(std::clamp((value + Q::top + 1) / 2, 0.0F, static_cast<float>(Q::top)));
}

template <class Block, class Q = LowBitOf<Block>>
void set_code(Block& block, int index, int code) {
  const auto [byte, shift] = Q::place(index);
  block.codes[byte] |= code << shift;
}

template <class Block, class Q = LowBitOf<Block>>
void encode_block(const float* source, Block& block) {
  block = {Half::from(low_bit_scale<Q>(std::sqrt(Values<128>(source).square().mean())))};
  const float scale = std::max(block.scale.value(), 1e-30F);
  for (int i = 0; i < Q::block_size; ++i) set_code(block, i, low_bit_code<Q>(source[i] / scale));
}

using BuiltInQuant = QuantSet<F32, F16, BF16, Q8_0, Q4_0, Q6_K, Q2, Q1>;

}  // namespace pi::detail::inline PI_ISA

namespace pi::inline PI_ISA {

// Writes format.bytes(values.size()) bytes. The values must be finite, and fill whole blocks.
inline void encode(const Format& format, std::span<const float> values, std::byte* out) {
  bool known = false;
  detail::BuiltInQuant::for_each([&]<class Q>(Q) {
    if (Q::id != format.id) return;
    known = true;
    auto* blocks = reinterpret_cast<typename Q::Block*>(out);
    for (std::size_t i = 0; i < values.size() / Q::block_size; ++i) {
      detail::encode_block(&values[i * Q::block_size], blocks[i]);
    }
  });
  if (!known) throw Error("weights cannot be converted to {}", format.name);
}

}  // namespace pi::inline PI_ISA
