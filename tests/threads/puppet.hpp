// A stand-in for a model, which a test can hold up or make fail. Its next token is a letter that depends on every token
// in the slots that a row sees, so a reply is right only if the cache is.
#pragma once

#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "pi/runtime/model.hpp"

namespace pi::test {

class Puppet : public detail::LoadedModel {
 public:
  static constexpr int context = 200, letters = 26;
  static constexpr Token poison = 0;  // its logits are NaN

  explicit Puppet(int sequences) {
    std::vector<std::string> names{"<unk>"};
    for (char letter = 'a'; letter <= 'z'; ++letter) names.emplace_back(1, letter);
    tokenizer.emplace(Metadata("puppet", {{"tokenizer.ggml.model", "llama"}, {"tokenizer.ggml.tokens", names}}));
    inventory_.vocabulary_size = 1 + letters;
    plan = {.context = context, .pass_rows = 64};
    slots = sequences * context;
  }

  static Token next_after(std::span<const Token> text) {
    const auto mix = [](std::uint32_t hash, Token token) {
      return (hash ^ static_cast<std::uint32_t>(token)) * 16777619U;
    };
    return 1 + static_cast<Token>(std::accumulate(text.begin(), text.end(), 2166136261U, mix) / 256 % letters);
  }

  static std::vector<Token> reply_to(std::vector<Token> text, int count) {
    for (int done = 0; done < count; ++done) text.push_back(next_after(text));
    return {text.end() - count, text.end()};
  }

  std::unique_ptr<detail::Runner> open() const override { return std::make_unique<Strings>(*this); }
  const detail::Inventory& inventory() const override { return inventory_; }
  const Cpu& host() const override { throw Error("a puppet has no device"); }
  Bytes peak_device_memory() const override { return 0; }

  std::function<void(std::span<const Row>)> before_pass = [](auto /*rows*/) {};  // set it before a session runs

 private:
  class Strings : public detail::Runner {
   public:
    explicit Strings(const Puppet& puppet) : puppet_(puppet), cache_(puppet.slots) {}

    Tensor<Cpu> run(std::span<const Row> rows, const Instruments& /*instruments*/) override {
      puppet_.before_pass(rows);
      Tensor<Cpu> logits = detail::host_tensor(static_cast<int>(rows.size()), 1 + letters);
      for (int output = 0; const Row& row : rows) {
        cache_[row.slot] = row.token;
        if (!row.wants_logits) continue;
        std::ranges::fill(logits.row(output), row.token == poison ? NAN : 0);
        logits.data(output++)[next_after(std::span(cache_).first(row.visible.end).subspan(row.visible.begin))] = 100;
      }
      return logits;
    }

   private:
    const Puppet& puppet_;
    std::vector<Token> cache_;
  };

  detail::Inventory inventory_;
};

}  // namespace pi::test
