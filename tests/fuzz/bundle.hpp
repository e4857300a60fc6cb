// Several files as one input: each follows a line "@@ NAME".
#pragma once

#include <algorithm>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>

#include "fuzz/target.hpp"

namespace pi::test::fuzz {

using Bundle = std::map<std::string, std::string>;  // names and contents

inline constexpr std::string_view bundle_mark = "\n@@ ";

inline std::string bundled(const Bundle& files) {
  std::string bytes;
  for (const auto& [name, contents] : files) bytes.append(bundle_mark).append(name).append("\n").append(contents);
  return bytes;
}

inline Bundle unbundled(std::string_view bytes) {
  Bundle files;
  for (auto at = bytes.find(bundle_mark); at != std::string_view::npos; at = bytes.find(bundle_mark)) {
    bytes.remove_prefix(at + bundle_mark.size());
    const std::string_view file = bytes.substr(0, bytes.find(bundle_mark)), name = file.substr(0, file.find('\n'));
    files[std::string(name)] = file.substr(std::min(name.size() + 1, file.size()));
  }
  return files;
}

// Only the files that have one of these names, so that an input cannot choose where it is written.
inline void write_files(const TemporaryFolder& folder, const Bundle& files, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (files.contains(name)) write_file(folder / name, files.at(name));
  }
}

}  // namespace pi::test::fuzz
