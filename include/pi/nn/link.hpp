// How layers reach the second cold lane, on a device that has one. cuda/link.hpp says what it does.
#pragma once

#include <type_traits>
#include <utility>

#include "pi/nn/step.hpp"

namespace pi::detail::inline PI_ISA {

// It claims nothing, so the CPU does all the cold work.
template <Device D>
struct NoLink {
  struct Claim {
    int count = 0;
    Selection<D> left;
  };

  static bool streams(const Neurons<D>& /*mapped*/, int /*tokens*/, const ColdRates* /*rates*/) { return false; }
  static Claim claim_all(const Neurons<D>& /*mapped*/, const Selection<D>& selection) { return {0, selection}; }
  static Claim claim(const Neurons<D>& /*mapped*/, const Tensor<D>& /*x*/, const Selection<D>& selection,
                     const ColdRates& /*rates*/) {
    return {0, selection};
  }
  static Tensor<D> feed_forward(const Claim& /*claim*/, const Tensor<D>& /*x*/, const Tensor<D>& /*y*/) { return {}; }
  static int claim(const Matrix<D>& /*mapped*/, int /*tokens*/) { return 0; }
  static void multiply(const Product<D>& /*product*/, const Tensor<D>& /*x*/) {}
};

template <Device D>
decltype(auto) link_of(Step<D>& step) {
  if constexpr (requires { step.queue().link(); }) {
    return step.queue().link();
  } else {
    return NoLink<D>();
  }
}

template <Device D>
using ClaimOf = typename std::remove_reference_t<decltype(link_of(std::declval<Step<D>&>()))>::Claim;

}  // namespace pi::detail::inline PI_ISA
