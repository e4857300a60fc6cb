// Normalisation of each row.
#pragma once

#include <cmath>

#include "pi/nn/loader.hpp"
#include "pi/nn/step.hpp"

namespace pi::inline PI_ISA {

template <Device D>
class RmsNorm {
 public:
  explicit RmsNorm(const Loader<D>& in)
      : gain_(in.resident(in.vector("weight", in.size("embedding_length")))),
        epsilon_(in.template setting<float>("attention.layer_norm_rms_epsilon")) {
    if (!(epsilon_ >= 0 && epsilon_ < 1)) in.refuse("a norm's epsilon cannot be {}", epsilon_);
    in.reserve_scratch("norm", 2 * in.size("embedding_length"));
  }

  Tensor<D> operator()(Step<D>& step, const Tensor<D>& x) const { return step.queue().rms_norm(x, *gain_, epsilon_); }

 private:
  Committed<const float*> gain_;
  float epsilon_;
};

}  // namespace pi::inline PI_ISA
