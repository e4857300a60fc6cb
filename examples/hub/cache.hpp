// One repository's part of the Hugging Face cache, laid out as huggingface_hub does, so that each uses the other's
// files:
//
//   models--OWNER--REPO/blobs/HASH             a file's bytes
//                       snapshots/COMMIT/NAME  a link to a blob
//                       refs/main              a commit
//                       .pi/COMMIT             ours: the names and sizes of all the commit's files
//   .locks/models--OWNER--REPO/HASH.lock
//
// A snapshot holds only what someone once asked for. It takes that list to tell, with no network, whether that is all.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "hub/listing.hpp"

namespace pi::programs::hub {

class Cache {
 public:
  Cache(const std::filesystem::path& root, std::string repository);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path blob(const Blob& blob) const { return folder_ / "blobs" / blob.hash; }
  std::filesystem::path lock(const std::string& name) const { return locks_ / (name + ".lock"); }
  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  std::optional<std::string> main_commit() const;
  std::vector<std::string> commits() const;  // those with a snapshot: main's, then the newest first

  // Neither has hashes.
  std::optional<Listing> recorded_listing(const std::string& commit) const;
  Listing snapshot_contents(const std::string& commit) const;

  // Links `files`, whose blobs are all here, into the commit's snapshot, and makes that commit main's.
  void publish(const std::string& commit, const Listing& listing, const Listing& files) const;

 private:
  void replace(const std::filesystem::path& path, const std::string& text) const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

// Whether `path` leads to a file of the blob's size.
bool holds(const std::filesystem::path& path, const Blob& blob);

}  // namespace pi::programs::hub
