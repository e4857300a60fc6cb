// Llama and the models that share its shape, with SiLU or ReLU.
#pragma once

#include <string>
#include <vector>

#include "pi/models/hugging_face.hpp"
#include "pi/nn/attention.hpp"
#include "pi/nn/embedding.hpp"
#include "pi/nn/hybrid_ffn.hpp"
#include "pi/nn/norm.hpp"

namespace pi::inline PI_ISA {

template <Quants Q, Device D>
struct LlamaBlock {
  Loader<D> in;
  RmsNorm<D> attention_norm{in / "attn_norm"};
  Attention<D, Q> attention{in, {.rope = stored_rope_style(in, RopeStyle::adjacent)}};
  RmsNorm<D> ffn_norm{in / "ffn_norm"};
  NeuronPredictor<Q, D> predictor{in};
  HybridFFN<Q, D> ffn{in};

  void operator()(Step<D>& step, const Tensor<D>& x) const {
    attention.add_to(step, x, attention_norm(step, x));
    const Tensor<D> h = ffn_norm(step, x);
    ffn.add_to(step, x, h, predictor(step, x, h));
  }
};

template <Quants Q, Device D>
struct Llama {
  static constexpr const char* architecture = "llama";
  static void import(Checkpoint& hugging_face) { detail::import_llama(hugging_face); }

  Loader<D> in;
  Embedding<Q, D> embedding{in};
  std::vector<LlamaBlock<Q, D>> blocks = (in / "blk").template numbered<LlamaBlock<Q, D>>(in.size("block_count"));
  RmsNorm<D> norm{in / "output_norm"};
  OutputHead<Q, D> head{in, embedding.size()};

  Tensor<D> operator()(Step<D>& step) const {
    const Tensor<D> x = embedding(step);
    for (const auto& block : blocks) block(step, x);
    return head(step, norm(step, x));
  }
};

}  // namespace pi::inline PI_ISA
