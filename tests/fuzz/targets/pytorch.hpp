// PyTorch's archives in both containers, and PowerInfer's folders of them.
#pragma once

#include <array>
#include <string>

#include "fuzz/bundle.hpp"
#include "fuzz/tensors.hpp"
#include "pi/io/layer_files.hpp"
#include "support/pytorch.hpp"

namespace pi::test::fuzz {

// The file "pickle" is put into an archive, so that it can grow and shrink.
inline void run_pytorch(std::string_view bytes) {
  Bundle files = unbundled(bytes);
  if (files.contains("pickle"))
    files["a.pt"] = zip_bytes({{"a/data.pkl", files["pickle"]}, {"a/data/0", std::string(48, '<')}, {"a/data/1", "1"}});
  const TemporaryFolder folder;
  write_files(folder, files, {"a.pt", "activation_0.pt", "model_0.pt", "config.json"});
  if (files.contains("activation_0.pt")) {
    const std::vector<float> rates = detail::read_activation_folder(folder.path(), std::array{4})[0];
    ensure(rates.size() == 4 && std::ranges::max(rates) == 1, "the hottest of four neurons always fires");
  } else if (files.contains("model_0.pt")) {
    Checkpoint model{.metadata = Metadata("", {{"general.architecture", "a"},
                                               {"a.block_count", 1},
                                               {"a.embedding_length", 2},
                                               {"a.feed_forward_length", 2}})};
    detail::add_predictor_folder(model, folder.path());
    checked_copy(model);
  } else {
    checked_copy(read_pytorch(folder / "a.pt"));
  }
}

inline Seeds pytorch_seeds() {
  Checkpoint source;
  source.add("", 0, {2, 2}, std::vector<float>{1, 2, 3, 4});
  const StoredTensor& square = source.tensors.at("");
  Seeds seeds{bundled({{"a.pt", pytorch_bytes(source.tensors, /*wide=*/true)}}),
              bundled({{"activation_0.pt", pytorch_bytes(source.tensors)}}),
              bundled({{"model_0.pt", pytorch_bytes({{"fc1.weight", square}, {"fc2.weight", square}})},
                       {"config.json", R"({"sparse_threshold": -0.5})"}}),
              bundled({{"pickle", pickled_tensor("FloatStorage", "0", 1, {2, 3}, {1, 2}) + '.'}}),
              bundled({{"pickle", '}' + pickled_text("t") + pickled_tensor("ByteStorage", "1", 0, {9}, {0}) + "s."}})};
  for (const char* name : {"archive.pt", "protocol-4.pt", "legacy.pt"})
    seeds.push_back(bundled({{"a.pt", read_file(fs::path(PI_SOURCE_DIR) / "tests/io/samples" / name)}}));
  return seeds;
}

inline const Target pytorch_target{"pytorch", run_pytorch, pytorch_seeds};

}  // namespace pi::test::fuzz
