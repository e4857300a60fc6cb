// Continues a prompt, a token at a time.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "pi/core/stages.hpp"
#include "pi/runtime/session.hpp"
#include "pi/text/reply_stream.hpp"
#include "pi/text/sampler.hpp"

namespace pi::inline PI_ISA {

struct GenerateOptions {
  std::optional<int> max_tokens;
  SamplerOptions sampling;
  std::vector<std::string> stop_strings;
  std::stop_token stop;
  bool ignore_end = false;  // never choose a token that ends the turn
};

enum class Finish : std::uint8_t { end_of_turn, stop_string, max_tokens, context_full, stopped };

struct Reply {
  std::string text;
  std::vector<Token> tokens;  // all that were chosen, the one that ended the turn included
  Finish finish = Finish::end_of_turn;
  int prompt_tokens = 0;  // those that were not in the cache
  double prompt_seconds = 0;
  double generation_seconds = 0;  // for the tokens after the first, which comes with the prompt
};

// Given each part of a reply as soon as it is settled. The parts are valid UTF-8.
using TextSink = std::function<void(std::string_view text)>;

}  // namespace pi::inline PI_ISA

namespace pi::detail::inline PI_ISA {

// Embedding tables are often padded with rows that stand for no text.
inline std::vector<Token> unwanted_tokens(const Tokenizer& tokenizer, int count, bool ignore_end) {
  std::vector<Token> tokens;
  for (Token token = 0; token < count; ++token) {
    if (!tokenizer.has_text(token) || (ignore_end && tokenizer.ends_generation(token))) tokens.push_back(token);
  }
  return tokens;
}

}  // namespace pi::detail::inline PI_ISA

namespace pi::inline PI_ISA {

inline Reply generate(Session& session, std::span<const Token> prompt, const GenerateOptions& options = {},
                      const TextSink& sink = {}) {
  if (options.max_tokens && *options.max_tokens < 0) throw Error("a reply cannot have {} tokens", *options.max_tokens);
  const Tokenizer& tokenizer = session.model().tokenizer();
  Sampler sampler(options.sampling);
  ReplyStream stream(options.stop_strings);
  std::vector<Token> sequence(prompt.begin(), prompt.end());
  Reply reply{.prompt_tokens = static_cast<int>(prompt.size()) - session.reusable(prompt)};
  const auto emit = [&](const std::string& text) {
    reply.text += text;
    if (sink && !text.empty()) sink(text);
  };

  detail::Stopwatch stopwatch;
  std::span<const float> logits = session.read(sequence, options.stop);
  reply.prompt_seconds = stopwatch.lap();
  const auto unwanted = detail::unwanted_tokens(tokenizer, static_cast<int>(logits.size()), options.ignore_end);
  reply.finish = [&] {
    if (options.max_tokens == 0) return Finish::max_tokens;
    for (std::vector<float> allowed; !logits.empty(); logits = session.read(sequence, options.stop)) {
      allowed.assign(logits.begin(), logits.end());
      for (const Token token : unwanted) allowed[token] = -std::numeric_limits<float>::infinity();
      const Token token = sampler(allowed, sequence);
      sequence.push_back(token);
      reply.tokens.push_back(token);
      if (tokenizer.ends_generation(token)) return Finish::end_of_turn;
      emit(stream.push(tokenizer.piece(token)));
      if (stream.stopped()) return Finish::stop_string;
      if (options.max_tokens == std::ssize(reply.tokens)) return Finish::max_tokens;
      if (std::ssize(sequence) > session.model().context()) return Finish::context_full;
    }
    return Finish::stopped;
  }();
  reply.generation_seconds = stopwatch.lap();
  emit(stream.finish());
  return reply;
}

// Continues text as it is, with no chat template.
inline Reply generate(Session& session, std::string_view prompt, const GenerateOptions& options = {},
                      const TextSink& sink = {}) {
  return generate(session, session.model().tokenizer().encode(prompt, {.add_special = true}), options, sink);
}

}  // namespace pi::inline PI_ISA
