// Unquantised weights, as formats whose blocks hold one value.
#pragma once

#include <cstdint>

#include "pi/core/half.hpp"

namespace pi {

struct F32 {
  static constexpr std::uint32_t id = 0;
  static constexpr const char* name = "F32";
  static constexpr int block_size = 1;
  using Block = float;

  PI_PORTABLE static float decode(const Block& block, int /*index*/) { return block; }
};

struct F16 {
  static constexpr std::uint32_t id = 1;
  static constexpr const char* name = "F16";
  static constexpr int block_size = 1;
  using Block = Half;

  PI_PORTABLE static float decode(const Block& block, int /*index*/) { return block.value(); }
};

struct BF16 {
  static constexpr std::uint32_t id = 30;
  static constexpr const char* name = "BF16";
  static constexpr int block_size = 1;
  struct Block {
    std::uint16_t bits;  // the upper half of a float
  };

  PI_PORTABLE static float decode(const Block& block, int /*index*/) {
    return detail::reinterpret_bits<float>(std::uint32_t{block.bits} << 16);
  }
};

}  // namespace pi
