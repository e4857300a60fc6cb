// 6.6 bits per weight: 256 values from -32 to 31, with a signed byte to scale each 16 and one scale for them all.
#pragma once

#include <cstdint>

#include "pi/core/half.hpp"

namespace pi {

struct Q6_K {
  static constexpr std::uint32_t id = 14;
  static constexpr const char* name = "Q6_K";
  static constexpr int block_size = 256;
  struct Block {
    std::uint8_t low[128];  // the low four bits of each value plus 32
    std::uint8_t high[64];  // the other two
    std::int8_t subscales[16];
    Half scale;
  };

  // Where a value's bits are. The 32 values of a run have the same shifts, and consecutive bytes.
  struct Place {
    int low, low_shift, high, high_shift;
  };

  PI_PORTABLE static Place place(int index) {
    const int half = index / 128, run = index % 128 / 32, offset = index % 32;
    return {64 * half + 32 * (run % 2) + offset, run / 2 * 4, 32 * half + offset, 2 * run};
  }

  PI_PORTABLE static float decode(const Block& block, int index) {
    const Place at = place(index);
    const int value = (block.low[at.low] >> at.low_shift & 15) | (block.high[at.high] >> at.high_shift & 3) << 4;
    return block.scale.value() * static_cast<float>(block.subscales[index / 16] * (value - 32));
  }
};

}  // namespace pi
