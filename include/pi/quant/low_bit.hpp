// One or two bits per weight, for predictors: 128 odd numbers (±1, or ±1 and ±3) that share a scale. GGUF has no such
// types, so files hold their bytes as I8.
#pragma once

#include <cstdint>

#include "pi/core/half.hpp"

namespace pi {

template <int Bits>
struct LowBit {
  static constexpr std::uint32_t id = 0x7000 + Bits;
  static constexpr const char* name = Bits == 1 ? "Q1" : "Q2";
  static constexpr int block_size = 128;
  static constexpr int bits = Bits;
  static constexpr int top = (1 << Bits) - 1;  // the code q stands for 2q - top
  struct Block {
    Half scale;
    std::uint8_t codes[16 * Bits];
  };

  // A unit is 16 values at one shift of 16 consecutive bytes. Units 0 to 3 are the first halves of the four runs of 32
  // values, and 4 to 7 their second halves, which is the order of the CPU's 8-bit activations.
  struct Place {
    int byte, shift;
  };

  PI_PORTABLE static constexpr Place place_of_unit(int unit) { return {unit * Bits / 8 * 16, unit * Bits % 8}; }

  PI_PORTABLE static Place place(int index) {
    const Place unit = place_of_unit(index % 32 / 16 * 4 + index / 32);
    return {unit.byte + index % 16, unit.shift};
  }

  PI_PORTABLE static float decode(const Block& block, int index) {
    const Place at = place(index);
    return block.scale.value() * static_cast<float>(2 * (block.codes[at.byte] >> at.shift & top) - top);
  }
};

using Q1 = LowBit<1>;
using Q2 = LowBit<2>;

}  // namespace pi

namespace pi::detail {

// The format of a block of Q1 or Q2.
template <class Block, class = decltype(Block::codes)>
using LowBitOf = LowBit<sizeof(Block::codes) / 16>;

}  // namespace pi::detail
