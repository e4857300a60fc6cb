// 5.5 bits per weight: 256 values from 0 to 31, with a scale and an offset for each run of 32.
#pragma once

#include <cstdint>

#include "pi/quant/run_scales.hpp"

namespace pi {

struct Q5_K {
  static constexpr std::uint32_t id = 13;
  static constexpr const char* name = "Q5_K";
  static constexpr int block_size = 256;
  struct Block {
    RunScales scales;
    std::uint8_t high[32];  // bit r of byte j is the fifth bit of value 32r + j
    std::uint8_t low[128];  // the other four, as in Q4_K
  };

  PI_PORTABLE static float decode(const Block& block, int index) {
    const int run = index / 32, low = block.low[run / 2 * 32 + index % 32] >> (run % 2 * 4) & 15;
    return block.scales.apply(run, low | (block.high[index % 32] >> run & 1) << 4);
  }
};

}  // namespace pi
