// A weight format of your own needs only to say how one value is decoded. kernels.cu gives it its GPU kernels, so this
// header is C++17, and includes nothing that nvcc cannot read.
#pragma once

#include <cstdint>
#include <pi/core/half.hpp>

namespace extending {

// 2.5 bits per weight: 32 values of -1, 0 or 1 that share a scale.
struct Ternary {
  static constexpr std::uint32_t id = 1000;  // any that GGUF does not use
  static constexpr const char* name = "ternary";
  static constexpr int block_size = 32;
  struct Block {
    pi::Half scale;
    std::uint8_t codes[8];  // four values to a byte, lowest bits first, each plus 1
  };

  PI_PORTABLE static float decode(const Block& block, int index) {
    return block.scale.value() * static_cast<float>((block.codes[index / 4] >> (index % 4 * 2) & 3) - 1);
  }
};

}  // namespace extending
