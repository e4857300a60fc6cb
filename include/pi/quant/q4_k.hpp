// 4.5 bits per weight: 256 values from 0 to 15, with a scale and an offset for each run of 32.
#pragma once

#include <cstdint>

#include "pi/quant/run_scales.hpp"

namespace pi {

struct Q4_K {
  static constexpr std::uint32_t id = 12;
  static constexpr const char* name = "Q4_K";
  static constexpr int block_size = 256;
  struct Block {
    RunScales scales;
    std::uint8_t low[128];  // each 32 bytes hold a run in their low halves, and the next run in their high halves
  };

  PI_PORTABLE static float decode(const Block& block, int index) {
    const int run = index / 32;
    return block.scales.apply(run, block.low[run / 2 * 32 + index % 32] >> (run % 2 * 4) & 15);
  }
};

}  // namespace pi
