// Folders with no tokenizer.json: vocab.json and merges.txt, or SentencePiece's tokenizer.model.
#include <map>
#include <string>

#include "pi/text/tokenizer_import.hpp"
#include "text/vocabularies.hpp"

namespace pi::test {
namespace {

using FolderFiles = std::map<std::string, std::string>;

Tokenizer tokenizer_from(FolderFiles files, FolderFiles defaults) {
  files.merge(defaults);
  const TemporaryFolder folder;
  for (const auto& [name, contents] : files) write_file(folder / name, contents);
  return Tokenizer(import_tokenizer(folder.path()));
}

Tokenizer from_pair(const FolderFiles& files = {}) {
  nlohmann::json vocabulary;
  std::vector<std::string> tokens = byte_level_tokens();
  tokens.insert(tokens.end(), {"<|endoftext|>", "</s>", "<pad>"});
  for (std::size_t id = 0; id < tokens.size(); ++id) vocabulary[tokens[id]] = id;
  const std::string merges = fmt::format("#version: 0.2\r\n{}\r\n\r\n", fmt::join(byte_level_merges(), "\r\n"));
  return tokenizer_from(files, {{"vocab.json", vocabulary.dump()}, {"merges.txt", merges}});
}

// The vocabulary of sentencepiece_keys().
std::string sentencepiece_model(const std::string& trainer = "", const std::string& normalizer = "") {
  std::string model;
  for (int id = 0;
       const std::string& name : sentencepiece_keys().get<std::vector<std::string>>("tokenizer.ggml.tokens")) {
    const auto score = static_cast<float>(-id);
    const char type = id == 0 ? 2 : id < 3 ? 3 : id < 259 ? 6 : 1;
    model += proto_field(1, proto_field(1, name) + '\x15' + std::string(reinterpret_cast<const char*>(&score), 4) +
                                proto_number(3, type));
    ++id;
  }
  return model + proto_field(2, proto_number(3, 2) + trainer) + proto_field(3, proto_number(4, 0) + normalizer);
}

Tokenizer from_pieces(const FolderFiles& files = {}) {
  return tokenizer_from(files, {{"tokenizer.model", sentencepiece_model()}});
}

TEST_CASE("vocab.json and merges.txt follow the rules of their tokenizer's class") {
  const std::string text = "hello hello's 1234!\n\n  aaaaa e\u0301";
  const std::vector<Token> as_gpt2 = Tokenizer(byte_level_keys()).encode(text),
                           as_qwen = Tokenizer(byte_level_keys("qwen2")).encode(text);
  CHECK(as_gpt2 != as_qwen);
  CHECK(from_pair().encode(text, {.add_special = true}) == as_gpt2);
  CHECK(from_pair({{"config.json", R"({"model_type": "qwen2"})"}}).encode(text) == as_qwen);
  CHECK(from_pair({{"tokenizer_config.json", R"({"tokenizer_class": "Qwen2Tokenizer"})"}}).encode(text) == as_qwen);
  CHECK(spelled(from_pair(), "a<|endoftext|></s>") == "a <|endoftext|> < / s >");
  CHECK_REFUSED(from_pair({{"tokenizer_config.json", R"({"tokenizer_class": "CLIPTokenizer"})"}}), "CLIPTokenizer");
  CHECK_REFUSED(from_pair({{"merges.txt", "version https://git-lfs.github.com/spec/v1\n"}}), "Git LFS pointer");
  CHECK_REFUSED(tokenizer_from({{"vocab.json", "{}"}}, {}), "merges.txt");
}

TEST_CASE("OPT begins each text with its EOS, once") {
  const std::string settings = R"({"add_bos_token": true, "bos_token": {"content": "</s>", "normalized": true},
                                   "eos_token": "</s>", "unk_token": "</s>", "pad_token": "<pad>"})";
  const Tokenizer published = from_pair({{"tokenizer_config.json", settings}});
  CHECK(spelled(published, "a<pad>", {.add_special = true}) == "</s> a <pad>");
  CHECK(spelled(published, "</s>a", {.add_special = true}) == "</s> a");
  CHECK(spelled(from_pair({{"config.json", R"({"model_type": "opt"})"}}), "a", {.add_special = true}) == "</s> a");
}

TEST_CASE("tokenizer.model gives the same ids as the GGUF keys") {
  const Tokenizer tokenizer = from_pieces();
  const std::string text = " abc aaa</s>ab 🦙\n";
  CHECK(tokenizer.encode(text, {.add_special = true}) ==
        Tokenizer(sentencepiece_keys()).encode(text, {.add_special = true}));
  CHECK(tokenizer.decode(tokenizer.encode(text)) == text);
  CHECK(tokenizer.ends_generation(2));
  const Tokenizer newer = from_pieces({{"tokenizer_config.json", R"({"legacy": false, "add_bos_token": false})"}});
  CHECK(spelled(newer, " c</s>c", {.add_special = true}) == "▁ ▁ c </s> c");
  CHECK(newer.decode(newer.encode(text)) == text);
  CHECK(spelled(from_pieces({{"tokenizer.model", sentencepiece_model("", proto_number(3, 0))}}), "c") == "c");
}

TEST_CASE("tokens that were added to an older tokenizer are found, and are special if the settings name them") {
  const Tokenizer tokenizer = from_pieces(
      {{"added_tokens.json", R"({"<|im_end|>": 267, "<tool>": 268, "<turn>": 269})"},
       {"special_tokens_map.json", R"({"eos_token": "<|im_end|>", "additional_special_tokens": ["<turn>"]})"}});
  CHECK(tokenizer.encode("<|im_end|><tool><turn>") == std::vector<Token>{267, 268, 269});
  CHECK(tokenizer.eos() == 267);
  CHECK(tokenizer.piece(268) == "<tool>");
  CHECK(tokenizer.piece(269).empty());
}

TEST_CASE("a tokenizer.model of another kind is refused by name") {
  const auto load = [](const std::string& bytes) { return from_pieces({{"tokenizer.model", bytes}}); };
  CHECK_REFUSED(load(sentencepiece_model(proto_number(3, 1))), "Unigram");
  CHECK_REFUSED(load(sentencepiece_model("", proto_field(1, "nmt_nfkc") + proto_field(2, "rules"))), "\"nmt_nfkc\"");
  CHECK_REFUSED(load(sentencepiece_model("", proto_number(4, 1))), "remove_extra_whitespaces");
  CHECK_REFUSED(load("IQ== 0\nIg== 1\n"), "tiktoken");
  CHECK_REFUSED(load("pieces"), "not a SentencePiece model");
  for (std::size_t size = 1; size < 40; ++size) CHECK_REFUSED(load(sentencepiece_model().substr(0, size)), "cut-off");
}

}  // namespace
}  // namespace pi::test
