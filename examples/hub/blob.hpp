// A file on its way into the cache, and the lock that keeps two downloads of it apart.
#pragma once

#include <openssl/types.h>

#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>

#include "hub/listing.hpp"

namespace pi::programs::hub {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

// Takes flock(2) on `path`, as huggingface_hub does, until the result is closed. Calls `on_wait` before blocking.
[[nodiscard]] File lock_file(const std::filesystem::path& path, const std::function<void()>& on_wait);

// Grows as `<destination>.incomplete`, going on from whatever an earlier run left there, and is hashed as it grows.
class PartialBlob {
 public:
  PartialBlob(std::filesystem::path destination, Blob expected);

  // How much earlier runs left.
  static Bytes kept(const std::filesystem::path& destination);

  Bytes size() const { return size_; }

  // `position` is size(), or zero to start again.
  void write(Bytes position, std::string_view piece);

  // Gives the file its real name if its hash is right. Otherwise empties it, and returns false.
  [[nodiscard]] bool finish();

 private:
  void start_hash();
  void clear();
  [[noreturn]] void fail() const;

  std::filesystem::path destination_;
  std::filesystem::path path_;
  Blob expected_;
  File file_;
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash_;
  Bytes size_ = 0;
};

}  // namespace pi::programs::hub
