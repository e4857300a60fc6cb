// A predictor of your own is a layer that gives HybridFFN a Prediction.
#pragma once

#include <pi/nn/neuron_predictor.hpp>

namespace extending {

// Scores each neuron with "ffn_sketch.weight": a coarse copy of the gate matrix, which is cheaper to read.
template <pi::Quants Q, pi::Device D>
class SketchPredictor {
 public:
  explicit SketchPredictor(const pi::Loader<D>& in)
      : sketch_(in, "ffn_sketch",
                {in.size("feed_forward_length"), in.size("embedding_length"), pi::Role::neuron_scores}),
        threshold_(in.setting("sketch_threshold", 0.0F)) {
    in.reserve_scratch("predictor", 2 * sketch_.rows());  // the scores, and the list of neurons that they choose
  }

  pi::Prediction<D> operator()(pi::Step<D>& step, const pi::Tensor<D>& x) const {
    if (!step.predicts()) return {};  // a dense pass, such as the profiler's
    return {.scores = sketch_(step, x), .threshold = threshold_};
  }

 private:
  pi::Linear<Q, D> sketch_;
  float threshold_;  // a lower one computes more neurons, and misses fewer
};

}  // namespace extending
