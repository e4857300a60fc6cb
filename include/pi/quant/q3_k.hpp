// 3.4 bits per weight: 256 values from -4 to 3, with a signed 6-bit number to scale each 16 and one scale for them all.
#pragma once

#include <cstdint>

#include "pi/core/half.hpp"

namespace pi {

struct Q3_K {
  static constexpr std::uint32_t id = 11;
  static constexpr const char* name = "Q3_K";
  static constexpr int block_size = 256;
  struct Block {
    std::uint8_t high[32];       // bit r of byte j is the third bit of value 32r + j plus 4
    std::uint8_t low[64];        // the other two: each 32 bytes hold four runs of 32 values, the first lowest
    std::uint8_t subscales[12];  // each plus 32: eight bytes of low nibbles, then four of the top two bits
    Half scale;
  };

  // Of values 16 * part to 16 * part + 15.
  PI_PORTABLE static int subscale(const Block& block, int part) {
    const int low = block.subscales[part % 8] >> (part / 8 * 4) & 15;
    const int high = block.subscales[8 + part % 4] >> (part / 4 * 2) & 3;
    return (low | high << 4) - 32;
  }

  PI_PORTABLE static float decode(const Block& block, int index) {
    const int run = index / 32, low = block.low[run / 4 * 32 + index % 32] >> (run % 4 * 2) & 3;
    const int value = (low | (block.high[index % 32] >> run & 1) << 2) - 4;
    return block.scale.value() * static_cast<float>(subscale(block, index / 16) * value);
  }
};

}  // namespace pi
