// 5.5 bits per weight: 32 values from -16 to 15 that share a scale.
#pragma once

#include <cstdint>

#include "pi/core/half.hpp"

namespace pi {

struct Q5_0 {
  static constexpr std::uint32_t id = 6;
  static constexpr const char* name = "Q5_0";
  static constexpr int block_size = 32;
  struct Block {
    Half scale;
    std::uint8_t high[4];      // bit j is the fifth bit of value j plus 16
    std::uint8_t nibbles[16];  // the other four, of value j in the low half of byte j and of value j + 16 in the high
  };

  PI_PORTABLE static float decode(const Block& block, int index) {
    const int low = block.nibbles[index % 16] >> (index / 16 * 4) & 15, high = block.high[index / 8] >> index % 8 & 1;
    return block.scale.value() * static_cast<float>((low | high << 4) - 16);
  }
};

}  // namespace pi
