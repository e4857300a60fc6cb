// Chooses the scales with which a few values round best to whole numbers.
#pragma once

#include <algorithm>
#include <cmath>

#include "pi/core/tensor.hpp"

namespace pi::detail::inline PI_ISA {

template <int N>
using Values = Eigen::Array<float, N, 1>;

// Values as whole multiples, from -Limit to Limit - 1, of a scale.
template <int N, int Limit>
Values<N> levels(const Values<N>& values, float scale) {
  if (std::abs(scale) < 1e-30F) return Values<N>::Zero();
  return (values * (1 / scale)).max(-Limit).min(Limit - 1).rint();
}

// The value of largest magnitude goes to the negative end, which has one level more. A few scales near that one are
// tried, each refitted by least squares. Errors count by the value's magnitude, since large weights matter most.
template <int N, int Limit>
float fit_scale(const Values<N>& values) {
  const float low = values.minCoeff(), high = values.maxCoeff();
  const float peak = -low > high ? low : high;
  const Values<N> importance = values.abs();
  float best_scale = 0, best_gain = 0;
  for (const float slack : {0.0F, -0.5F, 0.5F, -1.0F}) {
    const Values<N> rounded = levels<N, Limit>(values, -peak / (Limit + slack));
    const float along = (importance * rounded * values).sum(), length = (importance * rounded.square()).sum();
    if (length > 0 && along / length * along > best_gain) {
      best_scale = along / length;
      best_gain = best_scale * along;
    }
  }
  return best_scale;
}

// Evenly spaced levels: `minimum` plus multiples, from 0 to Top, of `scale`.
template <int Top>
struct Range {
  float scale = 0, minimum = 0;

  template <int N>
  Values<N> levels(const Values<N>& values) const {
    if (scale < 1e-30F) return Values<N>::Zero();
    return ((values - minimum) * (1 / scale)).max(0).min(Top).rint();
  }
};

// Starts from the values' extremes, and refits once by least squares. The minimum is `at_most` or less.
template <int Top, int N>
Range<Top> fit_range(const Values<N>& values, float at_most = INFINITY) {
  const float low = std::min(values.minCoeff(), at_most);
  const Range<Top> whole{(values.maxCoeff() - low) / Top, low};
  const Values<N> rounded = whole.levels(values), centred = rounded - rounded.mean();
  if (centred.square().sum() == 0) return whole;
  const float scale = (centred * values).sum() / centred.square().sum();
  const float minimum = values.mean() - scale * rounded.mean();
  return minimum <= at_most ? Range<Top>{scale, minimum} : whole;
}

}  // namespace pi::detail::inline PI_ISA
