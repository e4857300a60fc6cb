// SplitMix64, whose output is the same with any standard library.
#pragma once

#include <cstdint>

#include "pi/core/isa.hpp"

namespace pi::detail::inline PI_ISA {

// Advances the state, and gives the next 64 bits.
inline std::uint64_t split_mix(std::uint64_t& state) {
  std::uint64_t bits = state += 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31;
}

}  // namespace pi::detail::inline PI_ISA
