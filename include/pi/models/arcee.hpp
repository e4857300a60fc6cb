// Arcee: a Llama whose FFN has no gate, and squares its ReLU.
#pragma once

#include "pi/models/llama.hpp"

namespace pi::inline PI_ISA {

struct ArceeStyle : LlamaStyle {
  static constexpr FfnOptions ffn{.gated = false, .activation = {Activation::Kind::squared_relu}};
};

template <Quants Q, Device D>
struct Arcee : LlamaLayers<Q, D, ArceeStyle> {
  static constexpr const char* architecture = "arcee";
};

}  // namespace pi::inline PI_ISA
