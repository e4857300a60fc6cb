// Whether one model can draft for another.
#pragma once

#include <algorithm>
#include <optional>

#include "pi/text/tokenizer.hpp"

namespace pi::detail::inline PI_ISA {

// Siblings often pad their tables to different sizes, so only tokens with text count.
inline void require_one_vocabulary(const Tokenizer& target, const Tokenizer& draft) {
  for (Token token = 0; token < std::max(target.size(), draft.size()); ++token) {
    const auto spelling = [&](const Tokenizer& tokenizer) {
      return tokenizer.has_text(token) ? std::optional(tokenizer.name(token)) : std::nullopt;
    };
    if (spelling(target) == spelling(draft)) continue;
    const auto shown = [&](const Tokenizer& tokenizer) {
      return tokenizer.has_text(token) ? fmt::format("{:?}", tokenizer.name(token)) : "nothing";
    };
    throw Error("the draft has another vocabulary: its token {} is {}, and the model's is {}", token, shown(draft),
                shown(target));
  }
}

}  // namespace pi::detail::inline PI_ISA
