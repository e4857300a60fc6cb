// What happens to text before its letters are merged: normalizing, a leading space, and cutting it into words.
// GGUF only names a model's rules, in tokenizer.ggml.pre; the pi.tokenizer.* keys spell them out, and take precedence.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "pi/text/bpe/pattern.hpp"
#include "pi/text/bpe/vocabulary.hpp"

namespace pi::detail::inline PI_ISA {

inline constexpr const char* gpt2_word_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr const char* punctuation_pattern = R"([\p{P}$+<=>^`|~])";

// Llama 3's and Qwen's differ only in how they take digits.
inline std::string word_pattern_with(std::string_view number) {
  return fmt::format("{}|{}|{}", R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+)", number,
                     R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
}

// A part is a stretch of text between added tokens.
enum class SpacePrefix : std::uint8_t { none, every_part, every_part_if_missing, first_part, first_part_if_missing };

struct WordRules {
  std::vector<std::string> split_patterns;
  std::vector<std::string> spelled_split_patterns;  // applied afterwards, to words in the vocabulary's alphabet
  std::string normalizer = "none";
  std::string space_prefix = "none";
  bool ignore_merges = false;  // a word that is a token is not taken apart
  bool add_bos = false;
};

// Files from before tokenizer.ggml.pre existed are recognised by their architecture or their tokens.
inline std::string pre_tokenizer_name(const Metadata& keys, const Vocabulary& vocabulary) {
  auto name = keys.get<std::string>("tokenizer.ggml.pre", "default");
  if (name != "default") return name;
  auto architecture = keys.get<std::string>("general.architecture", "");
  if (architecture == "falcon") return architecture;
  if (architecture.starts_with("qwen")) return "qwen2";
  return vocabulary.find("<|begin_of_text|>") != no_token ? "llama-bpe" : "gpt-2";
}

inline WordRules named_word_rules(const Metadata& keys, const Vocabulary& vocabulary) {
  if (keys.contains("pi.tokenizer.space_prefix")) return {};  // the file spells everything out
  if (vocabulary.alphabet() == Alphabet::sentencepiece) {
    return {.space_prefix = keys.get("tokenizer.ggml.add_space_prefix", true) ? "every_part" : "none", .add_bos = true};
  }
  const std::string name = pre_tokenizer_name(keys, vocabulary);
  if (name == "gpt-2") {
    return {.split_patterns = {gpt2_word_pattern},
            .add_bos = keys.get<std::string>("general.architecture", "") == "opt"};
  }
  if (name == "smollm") return {.split_patterns = {R"(\p{N})", gpt2_word_pattern}};
  if (name == "llama-bpe" || name == "llama3" || name == "llama-v3") {
    return {.split_patterns = {word_pattern_with(R"(\p{N}{1,3})")}, .ignore_merges = true, .add_bos = true};
  }
  if (name == "qwen2" || name == "deepseek-r1-qwen") {
    return {.split_patterns = {word_pattern_with(R"(\p{N})")}, .normalizer = "nfc"};
  }
  if (name == "falcon") {
    return {.split_patterns = {std::string(punctuation_pattern) + '+', gpt2_word_pattern},
            .spelled_split_patterns = {R"(\p{N}+)", "[0-9][0-9][0-9]"}};
  }
  throw Error("{}: the pre-tokenizer {:?} is not supported, only gpt-2, smollm, llama-bpe, qwen2 and falcon",
              keys.origin(), name);
}

inline WordRules read_word_rules(const Metadata& keys, const Vocabulary& vocabulary) {
  const WordRules named = named_word_rules(keys, vocabulary);
  return {keys.get("pi.tokenizer.split_patterns", named.split_patterns),
          keys.get("pi.tokenizer.spelled_split_patterns", named.spelled_split_patterns),
          keys.get("pi.tokenizer.normalizer", named.normalizer),
          keys.get("pi.tokenizer.space_prefix", named.space_prefix),
          keys.get("pi.tokenizer.ignore_merges", named.ignore_merges),
          keys.get("tokenizer.ggml.add_bos_token", named.add_bos)};
}

class PreTokenizer {
 public:
  PreTokenizer(const WordRules& rules, Alphabet alphabet, const std::string& origin)
      : alphabet_(alphabet), composes_(rules.normalizer == "nfc"), prefix_(prefix_named(rules.space_prefix, origin)) {
    if (!composes_ && rules.normalizer != "none") {
      throw Error("{}: the normalizer {:?} is not supported, only nfc", origin, rules.normalizer);
    }
    limits::tokenizer_steps.check(rules.split_patterns.size() + rules.spelled_split_patterns.size(), origin);
    for (const std::string& source : rules.split_patterns) patterns_.emplace_back(source, origin);
    for (const std::string& source : rules.spelled_split_patterns) spelled_patterns_.emplace_back(source, origin);
  }

  bool adds_space(bool first_part) const {
    const bool only_first = prefix_ == SpacePrefix::first_part || prefix_ == SpacePrefix::first_part_if_missing;
    return prefix_ != SpacePrefix::none && (first_part || !only_first);
  }

  std::string normalize(std::string_view part) const {
    return (prefix_ == SpacePrefix::every_part ? " " : "") + (composes_ ? to_nfc(part) : std::string(part));
  }

  // Calls visit(word) for each word of a normalized part, spelled in the vocabulary's alphabet.
  template <class Visit>
  void for_each_word(std::string_view part, bool first_part, const Visit& visit) const {
    const bool has_space =
        part.starts_with(' ') || (alphabet_ == Alphabet::sentencepiece && part.starts_with(space_mark));
    const bool lacks_space = prefix_ == SpacePrefix::first_part || (prefix_ != SpacePrefix::every_part && !has_space);
    const std::string text = (adds_space(first_part) && lacks_space ? " " : "") + std::string(part);
    for (const std::string_view word : split(patterns_, text)) {
      const std::string spelling = spell(alphabet_, word);
      for (const std::string_view spelled_word : split(spelled_patterns_, spelling)) visit(spelled_word);
    }
  }

 private:
  static SpacePrefix prefix_named(std::string_view name, const std::string& origin) {
    if (name == "none") return SpacePrefix::none;
    if (name == "every_part") return SpacePrefix::every_part;
    if (name == "every_part_if_missing") return SpacePrefix::every_part_if_missing;
    if (name == "first_part") return SpacePrefix::first_part;
    if (name == "first_part_if_missing") return SpacePrefix::first_part_if_missing;
    throw Error("{}: the space prefix {:?} is not supported", origin, name);
  }

  static std::vector<std::string_view> split(const std::vector<SplitPattern>& patterns, std::string_view text) {
    std::vector<std::string_view> words{text};
    for (const SplitPattern& pattern : patterns) words = pattern.split(words);
    return words;
  }

  Alphabet alphabet_;
  bool composes_;
  SpacePrefix prefix_;
  std::vector<SplitPattern> patterns_;
  std::vector<SplitPattern> spelled_patterns_;
};

}  // namespace pi::detail::inline PI_ISA
