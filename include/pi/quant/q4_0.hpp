// 4.5 bits per weight: 32 values from -8 to 7 that share a scale.
#pragma once

#include <cstdint>

#include "pi/core/half.hpp"

namespace pi {

struct Q4_0 {
  static constexpr std::uint32_t id = 2;
  static constexpr const char* name = "Q4_0";
  static constexpr int block_size = 32;
  struct Block {
    Half scale;
    std::uint8_t nibbles[16];  // byte j holds value j in its low half and value j + 16 in its high half, each plus 8
  };

  PI_PORTABLE static float decode(const Block& block, int index) {
    return block.scale.value() * static_cast<float>((block.nibbles[index % 16] >> (index / 16 * 4) & 15) - 8);
  }
};

}  // namespace pi
