// Real vocabularies, against the ids that their own tokenizers give.
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

#include "pi/io/gguf.hpp"
#include "text/vocabularies.hpp"

namespace pi::test {
namespace {

Tokenizer reference_tokenizer(const std::string& file) {
  return Tokenizer(read_gguf(reference_data() / file).metadata);
}

void check_vectors(const std::string& name) {
  constexpr std::string_view separator = "\n__ggml_vocab_test__\n";
  const Tokenizer tokenizer = reference_tokenizer("tokenizers/" + name + ".vocab.gguf");
  std::string texts = read_file(reference_data() / "tokenizers" / (name + ".inp"));
  std::istringstream lines(read_file(reference_data() / "tokenizers" / (name + ".out")));
  REQUIRE(!texts.empty());
  for (std::string line; std::getline(lines, line);) {
    const std::string text = texts.substr(0, texts.find(separator));
    texts.erase(0, text.size() + separator.size());
    std::istringstream ids(line);
    const std::vector<Token> expected(std::istream_iterator<Token>(ids), {});
    INFO(text);
    CHECK(tokenizer.encode(text) == expected);
    CHECK(tokenizer.decode(expected) == text);
  }
  CHECK(texts.empty());
}

TEST_CASE("Llama's vocabulary gives the reference ids") {
  SKIP_WITHOUT_REFERENCE_DATA();
  check_vectors("llama");
  const Tokenizer tokenizer = reference_tokenizer("tokenizers/llama.vocab.gguf");
  CHECK(tokenizer.encode("Hello world") == std::vector<Token>{15043, 3186});
  CHECK(tokenizer.encode(" Hello world") == std::vector<Token>{29871, 15043, 3186});
  CHECK(tokenizer.encode("<s>Hello", {.add_special = true}) == std::vector<Token>{1, 15043});
}

TEST_CASE("Falcon's vocabulary gives the reference ids") {
  SKIP_WITHOUT_REFERENCE_DATA();
  check_vectors("falcon");
}

TEST_CASE("the vocabulary of PowerInfer's llama files gives text back") {
  SKIP_WITHOUT_REFERENCE_DATA();
  const Tokenizer tokenizer = reference_tokenizer("powerinfer-format/llama.f16.powerinfer.gguf");
  CHECK(tokenizer.size() == 259);
  CHECK(tokenizer.bos() == 1);
  CHECK(tokenizer.decode(tokenizer.encode("Hello wörld")) == "Hello wörld");
}

}  // namespace
}  // namespace pi::test
