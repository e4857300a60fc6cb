// 5 bits per weight: 32 values from 0 to 15 that share a scale and a minimum.
#pragma once

#include <cstdint>

#include "pi/core/half.hpp"

namespace pi {

struct Q4_1 {
  static constexpr std::uint32_t id = 3;
  static constexpr const char* name = "Q4_1";
  static constexpr int block_size = 32;
  struct Block {
    Half scale, minimum;
    std::uint8_t nibbles[16];  // byte j holds value j in its low half and value j + 16 in its high half
  };

  PI_PORTABLE static float decode(const Block& block, int index) {
    const int value = block.nibbles[index % 16] >> (index / 16 * 4) & 15;
    return block.scale.value() * static_cast<float>(value) + block.minimum.value();
  }
};

}  // namespace pi
