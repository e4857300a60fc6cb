// Says which of an FFN's neurons are worth computing. It does so only where the file holds a predictor; elsewhere
// every neuron is computed.
#pragma once

#include <optional>

#include "pi/nn/linear.hpp"

namespace pi::inline PI_ISA {

// A neuron is computed for a row if its score reaches the threshold. With no scores, all are.
template <Device D>
struct Prediction {
  Tensor<D> scores;  // [rows, neurons], in the file's order
  float threshold = 0;
};

template <Quants Q, Device D>
class NeuronPredictor {
 public:
  explicit NeuronPredictor(const Loader<D>& in) {
    if (!in.has("fc1.weight") && in.container() != Container::powerinfer) return;
    const int neurons = in.size("feed_forward_length");
    const Linear<Q, D> hidden(in, "fc1", {.columns = in.size("embedding_length")});
    const Linear<Q, D> scores(in, "fc2", {neurons, hidden.rows(), Role::neuron_scores});
    network_ = Network{hidden, scores, in.metadata().get("powerinfer.sparse_threshold", 0.0F)};
    in.reserve_scratch("predictor", hidden.rows() + 2 * neurons);
  }

  // PowerInfer's predictors, two layers with a ReLU between them, read the residual before its norm.
  Prediction<D> operator()(Step<D>& step, const Tensor<D>& residual, const Tensor<D>& /*normalised*/) const {
    if (!network_) return {};
    const Tensor<D> hidden = network_->hidden(step, residual);
    step.queue().activate(hidden, {Activation::Kind::relu});
    return {network_->scores(step, hidden), network_->threshold};
  }

 private:
  struct Network {
    Linear<Q, D> hidden, scores;
    float threshold;
  };

  std::optional<Network> network_;
};

}  // namespace pi::inline PI_ISA
