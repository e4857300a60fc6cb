// T5's text, through the SentencePiece library and the model that the import put in the metadata.
#pragma once

#include <sentencepiece_processor.h>

#include <charconv>
#include <string>
#include <vector>

#include "pi/core/row.hpp"
#include "t5_import.hpp"

namespace t5 {

class Pieces {
 public:
  explicit Pieces(const pi::Metadata& keys) : end_(keys.get<pi::Token>("t5.end_token")) {
    if (!processor_.LoadFromSerializedProto(from_hexadecimal(keys.get<std::string>(sentencepiece_key))).ok()) {
      throw pi::Error("{}: the SentencePiece model (spiece.model) is damaged", keys.origin());
    }
  }

  // With the end token.
  std::vector<pi::Token> encode(const std::string& text) const {
    std::vector<pi::Token> tokens = processor_.EncodeAsIds(text);
    tokens.push_back(end_);
    return tokens;
  }

  // The tokens that T5 has beyond SentencePiece's marked gaps in its training text, and are left out.
  std::string decode(std::vector<pi::Token> tokens) const {
    std::erase_if(tokens, [&](pi::Token token) { return token >= processor_.GetPieceSize(); });
    return processor_.DecodeIds(tokens);
  }

 private:
  // Empty if it is anything else.
  static std::string from_hexadecimal(const std::string& digits) {
    std::string bytes;
    for (std::size_t at = 0; at + 2 <= digits.size(); at += 2) {
      unsigned char byte = 0;
      const char* pair = digits.data() + at;
      if (std::from_chars(pair, pair + 2, byte, 16).ptr != pair + 2) return {};
      bytes.push_back(static_cast<char>(byte));
    }
    return bytes;
  }

  sentencepiece::SentencePieceProcessor processor_;
  pi::Token end_;
};

}  // namespace t5
