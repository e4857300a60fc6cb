// safetensors files, whole or in shards with an index.
#pragma once

#include <string>

#include "fuzz/bundle.hpp"
#include "fuzz/tensors.hpp"
#include "pi/io/open.hpp"
#include "support/pytorch.hpp"
#include "support/safetensors.hpp"

namespace pi::test::fuzz {

// The file "header" is given its length and some data, so that it can grow and shrink.
inline void run_safetensors(std::string_view bytes) {
  Bundle files = unbundled(bytes);
  files.try_emplace("config.json", "{}");
  if (files.contains("header"))
    files["model.safetensors"] = safetensors_bytes(files["header"], std::string(64, 'x'), bytes.size() % 2);
  const TemporaryFolder folder;
  write_files(
      folder, files,
      {"config.json", "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin.index.json", "a", "b/c"});
  checked_copy(open_checkpoint(folder.path()));
}

inline Seeds safetensors_seeds() {
  Checkpoint first, second;
  first.add("x", 0, {3, 2}, std::vector<float>(6));
  second.add("y", detail::byte_type, {5}, std::vector<char>(5));
  const std::string index = R"({"metadata": {"total_size": 29}, "weight_map": {"x": "a", "y": "b/c"}})";
  return {bundled({{"model.safetensors", safetensors_bytes(first.tensors)}}),
          bundled({{"model.safetensors", safetensors_bytes(first.tensors, 3)}, {"config.json", "\xEF\xBB\xBF{}"}}),
          bundled({{"header", R"({"__metadata__": {"format": "pt"},
                                  "x": {"dtype": "BF16", "shape": [2, 4], "data_offsets": [0, 16]},
                                  "y": {"dtype": "F64", "shape": [], "data_offsets": [16, 24]},
                                  "z": {"dtype": "I32", "shape": [0, 7], "data_offsets": [24, 24]}})"}}),
          bundled({{"model.safetensors.index.json", index},
                   {"a", safetensors_bytes(first.tensors)},
                   {"b/c", safetensors_bytes(second.tensors)}}),
          bundled({{"pytorch_model.bin.index.json", index},
                   {"a", pytorch_bytes(first.tensors)},
                   {"b/c", pytorch_bytes(second.tensors)}})};
}

inline const Target safetensors_target{"safetensors", run_safetensors, safetensors_seeds};

}  // namespace pi::test::fuzz
