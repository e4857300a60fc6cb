// Normalisation of each row.
#pragma once

#include <cmath>
#include <vector>

#include "pi/nn/loader.hpp"
#include "pi/nn/step.hpp"

namespace pi::inline PI_ISA {

template <Device D>
class RmsNorm {
 public:
  // The result is multiplied by `factor`, at no cost.
  explicit RmsNorm(const Loader<D>& in, float factor = 1)
      : gain_(in.resident(read_gain(in, factor))),
        epsilon_(in.template setting<float>("attention.layer_norm_rms_epsilon")) {
    if (!(epsilon_ >= 0 && epsilon_ < 1)) in.refuse("a norm's epsilon cannot be {}", epsilon_);
    in.reserve_scratch("norm", 2 * in.size("embedding_length"));
  }

  Tensor<D> operator()(Step<D>& step, const Tensor<D>& x) const { return step.queue().rms_norm(x, *gain_, epsilon_); }

 private:
  static std::vector<float> read_gain(const Loader<D>& in, float factor) {
    std::vector<float> gain = in.vector("weight", in.size("embedding_length"));
    for (float& value : gain) value *= factor;
    return gain;
  }

  Committed<const float*> gain_;
  float epsilon_;
};

}  // namespace pi::inline PI_ISA
