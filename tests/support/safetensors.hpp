// Writes safetensors files.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "pi/io/checkpoint.hpp"
#include "support/testing.hpp"

namespace pi::test {

inline std::string safetensors_bytes(std::string header, const std::string& data, std::size_t misalignment = 0) {
  header.resize((header.size() + 7) / 8 * 8 + misalignment, ' ');
  const std::uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + header + data;
}

inline std::string safetensors_bytes(const std::map<std::string, StoredTensor>& tensors, std::size_t misalignment = 0) {
  nlohmann::json header{{"__metadata__", {{"format", "pt"}}}};
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    header[name] = {{"dtype", detail::stored_type_name(tensor.type)},
                    {"shape", std::vector(tensor.extents.rbegin(), tensor.extents.rend())},
                    {"data_offsets", {data.size(), data.size() + tensor.bytes.size()}}};
    data.append(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size());
  }
  return safetensors_bytes(header.dump(), data, misalignment);
}

}  // namespace pi::test
