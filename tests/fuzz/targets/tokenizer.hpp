// A tokenizer from each kind of file, and then a text through it and back.
#pragma once

#include <string>
#include <vector>

#include "fuzz/bundle.hpp"
#include "pi/text/tokenizer_import.hpp"
#include "text/vocabularies.hpp"

namespace pi::test::fuzz {

// The file "keys" has GGUF's keys, as JSON.
inline void run_tokenizer(std::string_view bytes) {
  Bundle files = unbundled(bytes);
  const TemporaryFolder folder;
  write_files(
      folder, files,
      {"keys", "tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt", "tokenizer_config.json",
       "special_tokens_map.json", "added_tokens.json", "generation_config.json", "config.json", "chat_template.jinja"});
  const Tokenizer tokenizer(files.contains("keys") ? Metadata::read_json(folder / "keys")
                                                   : import_tokenizer(folder.path()));
  for (const bool special : {false, true}) {
    const std::vector<Token> tokens = tokenizer.encode(files["text"], {special, special});
    for (const Token token : tokens) ensure(token >= 0 && token < tokenizer.size(), "a token is in the vocabulary");
    const std::string text = tokenizer.decode(tokens);
    ensure(text == detail::to_valid_utf8(text), "decoded text is UTF-8");
  }
}

inline Seeds tokenizer_seeds() {
  std::string pieces;
  for (char type = 2; const char* name : {"<unk>", "<s>", "</s>", "<pad>", "<0x0A>", "▁", "a", "b", "ab", "▁ab"}) {
    pieces += proto_field(1, proto_field(1, name) + "\x15    " + proto_number(3, type));
    type = static_cast<char>(type == 1 ? 1 : type % 6 + 1);
  }
  Seeds seeds{
      bundled({{"tokenizer.model", pieces + proto_field(2, proto_number(3, 2)) + proto_field(3, proto_number(4, 0))},
               {"added_tokens.json", R"({"<tool>": 10, "<turn>": 11})"},
               {"special_tokens_map.json", R"({"eos_token": "</s>", "additional_special_tokens": ["<turn>"]})"}})};
  for (const char* name : {"byte-level", "metaspace", "prepend", "pair", "gpt2-keys", "llama-keys"})
    seeds.push_back(read_file(fmt::format("{}/tests/fuzz/seeds/tokenizer/{}.txt", PI_SOURCE_DIR, name)));
  for (std::string& seed : seeds)
    seed += bundled({{"text", "ab ab's ba <s> 1234.\n\n  e\u0301\u0323 🦙</s><turn>\xE2\x82"}});
  return seeds;
}

inline const Target tokenizer_target{"tokenizer", run_tokenizer, tokenizer_seeds};

}  // namespace pi::test::fuzz
