// 4.5 bits per weight: 32 values that share a scale, each one of 16 levels that lie closer together near zero.
#pragma once

#include <cstdint>

#include "pi/core/half.hpp"

namespace pi {

struct IQ4_NL {
  static constexpr std::uint32_t id = 20;
  static constexpr const char* name = "IQ4_NL";
  static constexpr int block_size = 32;
  struct Block {
    Half scale;
    std::uint8_t nibbles[16];  // byte j names the level of value j in its low half, and of value j + 16 in its high
  };

  PI_PORTABLE static constexpr int level(int nibble) {
    constexpr int levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
    return levels[nibble];
  }

  PI_PORTABLE static float decode(const Block& block, int index) {
    return block.scale.value() * static_cast<float>(level(block.nibbles[index % 16] >> (index / 16 * 4) & 15));
  }
};

}  // namespace pi
