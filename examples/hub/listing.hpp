// The files at the top level of a repository and in the folders there, at one commit.
#pragma once

#include <map>
#include <string>

#include "pi/core/units.hpp"

namespace pi::programs::hub {

struct Blob {
  std::string hash;  // SHA-256 for a file kept in Git LFS, otherwise Git's SHA-1
  Bytes size = 0;
};

using Listing = std::map<std::string, Blob>;  // by path

}  // namespace pi::programs::hub
