// The rows that T5 runs, and greedy decoding of many inputs side by side.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "pi/core/progress.hpp"
#include "pi/runtime/session.hpp"
#include "t5.hpp"

namespace t5 {

using Tokens = std::vector<pi::Token>;

// Each attention layer has a cache of its own, so an input and its output can both have the slots from `base` on.
struct Translation {
  Tokens input, output;
  pi::Token start = 0;  // what the decoder reads first
  bool ended = false;   // by the end token, and not by the limit on its length

  void add_encoder_rows(std::vector<pi::Row>& rows, int base) const {
    for (int at = 0; at < std::ssize(input); ++at) {
      rows.push_back({.token = input[at],
                      .position = at,
                      .slot = base + at,
                      .visible = input_slots(base),
                      .entry = encoder_entry});
    }
  }

  // The row whose logits predict output[at].
  pi::Row decoder_row(int at, int base) const {
    return {.token = at == 0 ? start : output[at - 1],
            .position = at,
            .slot = base + at,
            .visible = {base, base + at + 1},
            .wants_logits = true,
            .source = input_slots(base),
            .entry = decoder_entry};
  }

  // All that a session runs to score the output, from an empty cache.
  std::vector<pi::Row> rows() const {
    std::vector<pi::Row> all;
    add_encoder_rows(all, 0);
    for (int at = 0; at < std::ssize(output); ++at) all.push_back(decoder_row(at, 0));
    return all;
  }

  pi::SlotRange input_slots(int base) const { return {base, base + static_cast<int>(input.size())}; }
};

// Each of the session's sequences is a lane, which takes the next input as soon as it is free. One pass then gives
// every lane a token for one reading of the weights. No input may be longer than the context.
inline std::vector<Translation> translate(pi::Session& session, std::span<const Tokens> inputs,
                                          const pi::Progress& progress = {}) {
  const pi::Model& model = session.model();
  const auto start = model.metadata().get<pi::Token>("t5.start_token"),
             end = model.metadata().get<pi::Token>("t5.end_token");
  const int context = model.context();
  std::vector<Translation> translations(inputs.size());
  std::vector<Translation*> lanes(model.slots() / context);
  for (std::size_t started = 0, finished = 0; finished < inputs.size();) {
    std::vector<pi::Row> rows, decoder_rows;
    for (int lane = 0; lane < std::ssize(lanes); ++lane) {
      Translation*& own = lanes[lane];
      if (own == nullptr && started < inputs.size()) {
        translations[started] = {.input = inputs[started], .start = start};
        own = &translations[started++];
        own->add_encoder_rows(rows, lane * context);
      }
      if (own != nullptr)
        decoder_rows.push_back(own->decoder_row(static_cast<int>(own->output.size()), lane * context));
    }
    rows.insert(rows.end(), decoder_rows.begin(), decoder_rows.end());
    session.run(rows, [&](int row, std::span<const float> logits) {
      Translation*& own = lanes[rows[row].slot / context];
      own->output.push_back(static_cast<pi::Token>(std::ranges::max_element(logits) - logits.begin()));
      own->ended = own->output.back() == end;
      const auto longest = std::min<std::size_t>(context, 2 * own->input.size() + 32);  // greedy decoding can loop
      if (!own->ended && own->output.size() < longest) return;
      own = nullptr;
      ++finished;
    });
    if (progress) progress("translating", static_cast<double>(finished) / static_cast<double>(inputs.size()));
  }
  return translations;
}

}  // namespace t5
