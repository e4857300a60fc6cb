// Bamboo: a Mistral with a ReLU on both branches of its FFN.
#pragma once

#include "pi/models/llama.hpp"

namespace pi::inline PI_ISA {

struct BambooStyle : LlamaStyle {
  static constexpr FfnOptions ffn{.activation = {.kind = Activation::Kind::relu, .on_both = true}};
};

template <Quants Q, Device D>
struct Bamboo : LlamaLayers<Q, D, BambooStyle> {
  static constexpr const char* architecture = "bamboo";
};

}  // namespace pi::inline PI_ISA
