// Loading and running the models of the tests.
#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "pi/powerinfer.hpp"
#include "support/devices.hpp"
#include "support/reference.hpp"

namespace pi::test {

template <Device D = Cpu>
Model load_llama(Checkpoint checkpoint, const AnyPolicy& policy = HottestFirst{}, const LoadOptions& options = {},
                 const D& device = make_device<D>()) {
  return load<Llama<AnyQuant, D>>(device, std::move(checkpoint), policy, options);
}

// The logits after every token, from passes of `batch` rows.
inline Numbers all_logits(const Model& model, std::span<const Token> tokens, std::size_t batch = 1000) {
  Session session(model);
  std::vector<Row> rows = sequence_rows(tokens);
  for (Row& row : rows) row.wants_logits = true;
  Numbers logits(rows.size(), model.vocabulary_size());
  for (std::size_t first = 0; first < rows.size(); first += batch) {
    session.run(std::span(rows).subspan(first, std::min(batch, rows.size() - first)),
                [&](int row, std::span<const float> values) { logits.row(first + row) = as_row(values); });
  }
  return logits;
}

// Puts this share of every matrix and every FFN on the device.
inline AnyPolicy share_of_everything(double share) {
  return [share](const Profile&, const Costs& costs, Bytes) {
    Placement placement;
    for (const WeightGroup& group : costs.groups) {
      placement[group.name].resident = static_cast<int>(share * group.units) / group.granularity * group.granularity;
    }
    return placement;
  };
}

}  // namespace pi::test
