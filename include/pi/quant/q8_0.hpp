// 8.5 bits per weight: 32 signed bytes that share a scale.
#pragma once

#include <cstdint>

#include "pi/core/half.hpp"

namespace pi {

struct Q8_0 {
  static constexpr std::uint32_t id = 8;
  static constexpr const char* name = "Q8_0";
  static constexpr int block_size = 32;
  struct Block {
    Half scale;
    std::int8_t values[32];
  };

  PI_PORTABLE static float decode(const Block& block, int index) {
    return block.scale.value() * static_cast<float>(block.values[index]);
  }
};

}  // namespace pi
