// Chooses the next token from a row of logits. The steps come in the order that transformers uses: penalties,
// temperature, top-k, top-p, min-p, and a draw.
//
// The draw is a race: each token has an exponential waiting time, divided by its weight, and the first to arrive wins.
// The times depend only on the seed, the token and the number of the draw. So a seed gives the same tokens with any
// standard library, and a draft model that runs the same race mostly picks the same winner.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <random>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "pi/core/error.hpp"
#include "pi/core/row.hpp"
#include "pi/core/split_mix.hpp"

namespace pi::inline PI_ISA {

struct SamplerOptions {
  float temperature = 0.8F;           // 0 always takes the likeliest token
  int top_k = 40;                     // keeps this many tokens; 0 keeps all
  float top_p = 0.95F;                // keeps the likeliest tokens that together reach this probability
  float min_p = 0.05F;                // keeps tokens that are at least this likely, relative to the likeliest
  float repeat_penalty = 1.0F;        // divides the positive logits of recent tokens, and multiplies the negative ones
  int repeat_window = 64;             // how many tokens count as recent
  std::optional<std::uint64_t> seed;  // a random one if absent

  float presence_penalty = 0;                   // taken from the logit of each token that has been chosen before
  float frequency_penalty = 0;                  // the same, once for each time
  std::vector<std::pair<Token, float>> biases;  // added to these tokens' logits
};

// Keeps a random state and scratch space, so each sequence needs its own.
class Sampler {
 public:
  explicit Sampler(const SamplerOptions& options = {})
      : options_(options), seed_(mixed(options.seed ? *options.seed : std::random_device{}())) {
    const auto require = [](bool valid, std::string_view option, auto value, std::string_view range) {
      if (!valid || !std::isfinite(value)) throw Error("{} must be {}, not {}", option, range, value);
    };
    require(options.temperature >= 0, "temperature", options.temperature, "0 or more");
    require(options.top_k >= 0, "top_k", options.top_k, "0 or more");
    require(options.top_p >= 0 && options.top_p <= 1, "top_p", options.top_p, "from 0 to 1");
    require(options.min_p >= 0 && options.min_p <= 1, "min_p", options.min_p, "from 0 to 1");
    require(options.repeat_penalty > 0, "repeat_penalty", options.repeat_penalty, "more than 0");
    require(options.repeat_window >= 0, "repeat_window", options.repeat_window, "0 or more");
    require(std::abs(options.presence_penalty) <= 100, "presence_penalty", options.presence_penalty,
            "from -100 to 100");
    require(std::abs(options.frequency_penalty) <= 100, "frequency_penalty", options.frequency_penalty,
            "from -100 to 100");
    for (const auto& [token, bias] : options.biases)
      require(std::abs(bias) <= 1e6F, "a bias", bias, "from -1e6 to 1e6");
  }

  // `history` is the sequence so far, oldest first. A logit of minus infinity rules its token out.
  Token operator()(std::span<const float> logits, std::span<const Token> history) {
    const Token token = preview(logits, history, 0);
    ++draws_;
    return token;
  }

  // The token that these logits would give after `ahead` more draws, which `history` includes. Nothing is drawn.
  Token preview(std::span<const float> logits, std::span<const Token> history, std::size_t ahead) {
    const bool greedy = options_.temperature == 0;
    gather(penalized(logits, history, draws_ + ahead), greedy ? 1 : options_.top_k);
    if (greedy) return candidates_.front().token;
    const double total = weigh();
    std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.value < options_.min_p; });
    if (options_.top_p < 1) keep_nucleus(total);
    return race(draws_ + ahead);
  }

 private:
  struct Candidate {
    double value;  // a logit at first, then a weight
    Token token;
  };

  static constexpr auto better = [](const Candidate& left, const Candidate& right) {
    return left.value != right.value ? left.value > right.value : left.token < right.token;
  };

  static std::uint64_t mixed(std::uint64_t bits) { return detail::split_mix(bits); }

  // The last `chosen` tokens of the history are this sampler's own.
  std::span<const float> penalized(std::span<const float> logits, std::span<const Token> history, std::size_t chosen) {
    const bool counts = options_.presence_penalty != 0 || options_.frequency_penalty != 0;
    if (options_.repeat_penalty == 1 && !counts && options_.biases.empty()) return logits;
    penalized_.assign(logits.begin(), logits.end());
    const auto is_open = [&](Token token) {
      return token >= 0 && token < std::ssize(logits) && std::isfinite(logits[token]);
    };
    for (const Token token : history.last(std::min<std::size_t>(history.size(), options_.repeat_window))) {
      if (!is_open(token)) continue;
      constexpr float largest = std::numeric_limits<float>::max();
      const float logit = logits[token];
      const float changed = logit > 0 ? logit / options_.repeat_penalty : logit * options_.repeat_penalty;
      penalized_[token] = std::clamp(changed, -largest, largest);
    }
    std::vector<bool> seen(logits.size());
    for (const Token token : history.last(counts ? std::min(history.size(), chosen) : 0)) {
      if (!is_open(token)) continue;
      penalized_[token] -= options_.frequency_penalty + (seen[token] ? 0 : options_.presence_penalty);
      seen[token] = true;
    }
    for (const auto& [token, bias] : options_.biases) {
      if (is_open(token)) penalized_[token] += bias;
    }
    return penalized_;
  }

  // Keeps the `count` best tokens, or all for 0. Once `count` are known, most logits fail a single comparison.
  void gather(std::span<const float> logits, std::size_t count) {
    double bar = -std::numeric_limits<double>::infinity();
    const auto keep_best = [&] {
      std::ranges::sort(candidates_, better);
      candidates_.resize(std::min(count, candidates_.size()));
    };
    candidates_.clear();
    for (Token token = 0; token < std::ssize(logits); ++token) {
      const float logit = logits[token];
      if (logit <= bar) continue;
      if (!std::isfinite(logit)) throw Error("the logit of token {} is {}; the weights may be damaged", token, logit);
      candidates_.push_back({logit, token});
      if (candidates_.size() == 2 * count) {
        keep_best();
        bar = candidates_.back().value;
      }
    }
    if (candidates_.empty()) throw Error("there is no token to choose: all {} are ruled out", logits.size());
    if (count > 0) keep_best();
  }

  // Turns logits into weights, of which the largest is 1, and returns their sum.
  double weigh() {
    const double largest = std::ranges::min(candidates_, better).value;
    double total = 0;
    for (Candidate& candidate : candidates_) {
      candidate.value = std::exp((candidate.value - largest) / options_.temperature);
      total += candidate.value;
    }
    return total;
  }

  // Sorts in growing batches, since the nucleus is usually a tiny part of the vocabulary.
  void keep_nucleus(double total) {
    double missing = options_.top_p * total;
    auto next = candidates_.begin();
    for (std::ptrdiff_t batch = 64; next != candidates_.end(); batch *= 8) {
      const auto sorted = next + std::min(batch, candidates_.end() - next);
      std::partial_sort(next, sorted, candidates_.end(), better);
      while (next != sorted) {
        missing -= (next++)->value;
        if (missing > 0) continue;
        candidates_.erase(next, candidates_.end());
        return;
      }
    }
  }

  Token race(std::uint64_t number) const {
    const std::uint64_t key = mixed(seed_ + number);
    Candidate first{std::numeric_limits<double>::infinity(), candidates_.front().token};
    for (const auto& [weight, token] : candidates_) {
      const double uniform = (static_cast<double>(mixed(key + token) >> 12) + 0.5) * 0x1p-52;
      if (!(uniform < first.value * weight)) continue;  // its time is longer still, so the logarithm is spared
      if (const double time = -std::log1p(-uniform) / weight; time < first.value) first = {time, token};
    }
    return first.token;
  }

  SamplerOptions options_;
  std::uint64_t seed_;
  std::size_t draws_ = 0;
  std::vector<float> penalized_;
  std::vector<Candidate> candidates_;
};

}  // namespace pi::inline PI_ISA
