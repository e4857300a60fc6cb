// 2.6 bits per weight: 256 values from 0 to 3. Each 16 have a scale and an offset to subtract, both as 4-bit multiples
// of the block's.
#pragma once

#include <cstdint>

#include "pi/core/half.hpp"

namespace pi {

struct Q2_K {
  static constexpr std::uint32_t id = 10;
  static constexpr const char* name = "Q2_K";
  static constexpr int block_size = 256;
  struct Block {
    std::uint8_t factors[16];  // of the scale in the low half, and of the offset in the high half
    std::uint8_t low[64];      // each 32 bytes hold four runs of 32 values, the first in the lowest two bits
    Half scale, offset;
  };

  PI_PORTABLE static float decode(const Block& block, int index) {
    const int value = block.low[index / 128 * 32 + index % 32] >> (index / 32 % 4 * 2) & 3;
    const int factors = block.factors[index / 16];
    return block.scale.value() * static_cast<float>((factors & 15) * value) -
           block.offset.value() * static_cast<float>(factors >> 4);
  }
};

}  // namespace pi
