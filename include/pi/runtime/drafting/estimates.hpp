// What a drafter learns as it goes: how often its guesses are right, and what checking them costs. Old evidence fades.
#pragma once

#include <algorithm>

#include "pi/core/isa.hpp"

namespace pi::detail::inline PI_ISA {

class FadingMean {
 public:
  // The assumption counts as `weight` samples.
  explicit FadingMean(double assumed = 0, double weight = 0) : mean_(assumed), weight_(weight) {}

  double operator()() const { return mean_; }
  double weight() const { return weight_; }

  void add(double sample) {
    constexpr double kept = 0.97;
    weight_ = kept * weight_ + 1;
    mean_ += (sample - mean_) / weight_;
  }

 private:
  double mean_, weight_;
};

// A line through the times of recent passes, against the guesses that they checked. While those hardly vary, its slope
// drifts back to the assumed one, so drafting that was given up is tried again.
class PassCosts {
 public:
  explicit PassCosts(double assumed_slope) : assumed_(assumed_slope) {}

  double assumed_slope() const { return assumed_; }

  // What each guess adds, in plain passes.
  double slope() const {
    if (seconds_() <= 0) return assumed_;
    constexpr double inertia = 8;
    const double spread = guesses_.weight() * (squares_() - guesses_() * guesses_()),
                 together = guesses_.weight() * (products_() - guesses_() * seconds_());
    const double assumed_step = assumed_ * seconds_() / (1 + assumed_ * guesses_());
    const double step =
        std::clamp((together + inertia * assumed_step) / (spread + inertia), 0.0, seconds_() / (1 + guesses_()));
    return step / (seconds_() - step * guesses_());
  }

  // 0 until a pass has been timed.
  double plain_seconds() const { return seconds_() / (1 + slope() * guesses_()); }

  void add(int guesses, double seconds) {
    // A capture, or a stall of the machine, says little about the next pass.
    if (seconds_() > 0) seconds = std::min(seconds, plain_seconds() * (1.5 + guesses));
    guesses_.add(guesses), squares_.add(guesses * guesses);
    seconds_.add(seconds), products_.add(guesses * seconds);
  }

 private:
  double assumed_;
  FadingMean guesses_, squares_, seconds_, products_;
};

}  // namespace pi::detail::inline PI_ISA
