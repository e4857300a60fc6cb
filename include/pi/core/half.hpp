// IEEE half precision in portable code. Fast paths convert with their own instructions.
#pragma once

#include <cstdint>
#include <cstring>

#include "pi/core/isa.hpp"

namespace pi::detail {

template <class To, class From>
PI_PORTABLE To reinterpret_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace pi::detail

namespace pi {

struct Half {
  std::uint16_t bits;

  // Rounds to nearest, ties to even. Too large a value becomes infinite.
  PI_PORTABLE static Half from(float value) {
    const auto all = detail::reinterpret_bits<std::uint32_t>(value);
    const std::uint32_t magnitude = all & 0x7FFFFFFFU;
    std::uint32_t result = 0;
    if (magnitude >= 0x47800000U) {  // 2^16 or more, or not a number
      result = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
    } else if (magnitude < 0x38800000U) {  // subnormal: floats near 0.5 are 2^-24 apart, so the addition rounds
      result = detail::reinterpret_bits<std::uint32_t>(detail::reinterpret_bits<float>(magnitude) + 0.5F) & 0x7FFU;
    } else {
      result = (magnitude - 0x38000000U + 0xFFFU + (magnitude >> 13 & 1U)) >> 13;
    }
    return {static_cast<std::uint16_t>(result | (all >> 16 & 0x8000U))};
  }

  PI_PORTABLE float value() const {
    const std::uint32_t magnitude = bits & 0x7FFFU;
    const std::uint32_t exponent_shift = magnitude >= 0x7C00U ? 0x70000000U : 0x38000000U;
    const float result = magnitude < 0x400U ? static_cast<float>(magnitude) * 0x1p-24F
                                            : detail::reinterpret_bits<float>((magnitude << 13) + exponent_shift);
    return (bits & 0x8000U) != 0 ? -result : result;
  }
};

}  // namespace pi
