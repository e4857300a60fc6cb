// The unit of work of a forward pass. A prompt, a batch of requests and a draft are all lists of rows.
#pragma once

#include <cstdint>

namespace pi {

using Token = std::int32_t;

// A half-open range of slots in a session's key/value cache.
struct SlotRange {
  std::int32_t begin = 0;
  std::int32_t end = 0;
};

struct Row {
  Token token = 0;
  std::int32_t position = 0;  // in its own sequence
  std::int32_t slot = 0;      // where its keys and values are stored
  SlotRange visible{};        // the slots that it attends to, normally ending with its own
  bool wants_logits = false;
  SlotRange source{};      // the slots that its cross-attention reads, such as those of an encoder's rows
  std::int32_t entry = 0;  // the part of the stack that runs it, where there are several; a pass has only one
};

}  // namespace pi
