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
  const std::string letters = R"({"a": 0, "b": 1, "ab": 2, "Ġ": 3, "Ġab": 4, "1": 5, "</s>": 6, "<|endoftext|>": 7})";
  std::string pieces;
  for (char type = 2; const char* name : {"<unk>", "<s>", "</s>", "<pad>", "<0x0A>", "▁", "a", "b", "ab", "▁ab"}) {
    pieces += proto_field(1, proto_field(1, name) + "\x15    " + proto_number(3, type));
    type = static_cast<char>(type == 1 ? 1 : type % 6 + 1);
  }
  std::vector<Bundle> folders{
      {{"tokenizer.json", R"({"model": {"type": "BPE", "merges": [["a", "b"], ["Ġ", "ab"]], "vocab": )" + letters + R"(},
         "normalizer": {"type": "NFC"}, "decoder": {"type": "ByteLevel"},
         "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
           {"type": "Split", "pattern": {"Regex": "(?i:'s)| ?\\p{L}+|\\d{1,3}|\\s+(?!\\S)"}, "behavior": "Isolated"},
           {"type": "Split", "pattern": {"String": "."}}, {"type": "Punctuation", "behavior": "Contiguous"},
           {"type": "ByteLevel", "add_prefix_space": false}, {"type": "Digits", "individual_digits": true}]},
         "added_tokens": [{"id": 9, "content": "<s>", "special": true, "lstrip": true, "rstrip": true},
                          {"id": 10, "content": "ba", "single_word": true}],
         "post_processor": {
    "type" : "TemplateProcessing",
             "special_tokens" : {"<s>" : {"ids" : [9]}},
                                "single" : [ {"SpecialToken" : {"id" : "<s>"}}, {"Sequence" : {}} ]
  }
})"},
       {"generation_config.json", R"({"eos_token_id": [6, 7]})"},
       {"chat_template.jinja", "{{ messages }}\r\n"}
}
,
    {{"tokenizer.json", R"({"model": {"byte_fallback": true, "unk_token": "<unk>", "merges": ["a b", "▁ ab"],
                                "vocab": {"<unk>": 0, "<0x0A>": 1, "▁": 2, "a": 3, "b": 4, "ab": 5, "▁ab": 6}},
         "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": true}})"},
     {"tokenizer_config.json", R"({"added_tokens_decoder": {"7": {"content": "<s>"}}, "bos_token": "<s>",
                                     "chat_template": [{"name": "default", "template": "a"}]})"}},
    {{"tokenizer.json", R"({"model": {"byte_fallback": true, "unk_token": "a", "vocab": {"a": 0, "▁": 1}},
         "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
                        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]}})"}},
    {{"vocab.json", letters},
     {"merges.txt", "#version: 0.2\na b\nĠ ab\n"},
     {"config.json", R"({"model_type": "opt", "bos_token_id": 6})"},
     {"tokenizer_config.json", R"({"tokenizer_class": "Qwen2Tokenizer", "eos_token": {"content": "</s>"}})"}},
    {{"tokenizer.model", pieces + proto_field(2, proto_number(3, 2)) + proto_field(3, proto_number(4, 0))},
     {"added_tokens.json", R"({"<tool>": 10, "<turn>": 11})"},
     {"special_tokens_map.json", R"({"eos_token": "</s>", "additional_special_tokens": ["<turn>"]})"}},
    {{"keys", R"({"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "falcon", "tokenizer.ggml.merges": ["a b"],
         "tokenizer.ggml.tokens": ["a", "b", "ab", "Ġ", "<s>", "ba"], "tokenizer.ggml.token_type": [1, 1, 1, 1, 3, 4],
         "tokenizer.ggml.bos_token_id": 4, "pi.tokenizer.split_patterns": ["(a|b)+?\\b|[^a-z]{2}"],
         "pi.tokenizer.normalizer": "nfc", "pi.tokenizer.normalized_token_ids": [5]})"}},
{{"keys", R"({"tokenizer.ggml.model": "llama", "tokenizer.ggml.scores": [0, 0, 0, -1, -2, -3, -4.5],
         "tokenizer.ggml.tokens": ["<unk>", "<s>", "<0x0A>", "▁", "a", "b", "ab"], "pi.tokenizer.end_token_ids": [2],
         "tokenizer.ggml.add_eos_token": true, "tokenizer.ggml.eos_token_id": 1})"}}
}
;
Seeds seeds;
for (Bundle& files : folders) {
  files["text"] = "ab ab's ba <s> 1234.\n\n  e\u0301\u0323 🦙</s><turn>\xE2\x82";
  seeds.push_back(bundled(files));
}
return seeds;
}

inline const Target tokenizer_target{"tokenizer", run_tokenizer, tokenizer_seeds};

}  // namespace pi::test::fuzz
