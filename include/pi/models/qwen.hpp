// Qwen2 and Qwen2.5, which add biases to a Llama's queries, keys and values, and Qwen3, which normalises each head's
// query and key instead. Attention finds either in the file.
#pragma once

#include <array>
#include <string_view>

#include "pi/models/llama.hpp"

namespace pi::inline PI_ISA {

struct QwenStyle : LlamaStyle {
  static constexpr RopeStyle rope = RopeStyle::neox;
};

template <Quants Q, Device D>
struct Qwen : LlamaLayers<Q, D, QwenStyle> {
  static constexpr const char* architecture = "qwen2";
  static constexpr std::array<std::string_view, 1> aliases{"qwen3"};
};

}  // namespace pi::inline PI_ISA
