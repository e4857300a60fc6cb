// A model that says what it is told to.
#pragma once

#include <vector>

#include "support/tiny_llama.hpp"

namespace pi::test {

constexpr Token token_of(char byte) { return 3 + static_cast<unsigned char>(byte); }

// A model whose next token depends only on the last: each in `chain` is followed by the next, and the last by the
// first. Every other token is followed by the first too. The padding row 262 would beat them all, if it could be
// chosen.
inline Checkpoint scripted(const std::vector<Token>& chain, int context = 128) {
  Checkpoint model = TinyLlama{.layers = 1, .context = context}.checkpoint();
  Numbers table = Numbers::Zero(264, 128), head = Numbers::Zero(264, 128);
  table.col(0).setOnes();
  for (int index = 0; index < std::ssize(chain); ++index) {
    head(chain[index], index) = 10;
    table.row(chain[index]) = Eigen::RowVectorXd::Unit(128, (index + 1) % std::ssize(chain));
  }
  head.row(262).setConstant(100);
  set_values(model, "token_embd.weight", table), set_values(model, "output.weight", head);
  set_values(model, "blk.0.attn_output.weight", Numbers::Zero(128, 128));
  set_values(model, "blk.0.ffn_down.weight", Numbers::Zero(128, 352));
  return model;
}

inline const std::vector<Token> says_cafe{
    token_of('C'), token_of('f'), token_of('\xC3'), token_of('\xA9'), token_of('\n'), token_of('!'), 2};

}  // namespace pi::test
