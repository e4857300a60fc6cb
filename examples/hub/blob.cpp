// A blob gets its name only once its hash is right and its bytes are on the disk, so one that exists can be trusted.
#include "hub/blob.hpp"

#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <span>
#include <utility>
#include <vector>

#include "hub/text.hpp"
#include "pi/io/mapped_file.hpp"

namespace pi::programs::hub {
namespace {

std::filesystem::path unfinished(std::filesystem::path destination) { return destination += ".incomplete"; }

File open_to_append(const std::filesystem::path& path) {
  std::filesystem::create_directories(path.parent_path());
  File file(std::fopen(path.c_str(), "a+be"), std::fclose);
  if (!file) throw Error("cannot write {}: {}", path.string(), detail::system_message());
  std::setvbuf(file.get(), nullptr, _IONBF, 0);  // so that a full disk is reported by the write that meets it
  return file;
}

bool is_deleted(int descriptor) {
  struct stat status{};
  return ::fstat(descriptor, &status) == 0 && status.st_nlink == 0;
}

}  // namespace

File lock_file(const std::filesystem::path& path, const std::function<void()>& on_wait) {
  while (true) {
    File file = open_to_append(path);
    const int descriptor = ::fileno(file.get());
    // Any other failure is a file system without locks. There, the hash catches what two writers would spoil.
    if (::flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      on_wait();
      if (::flock(descriptor, LOCK_EX) != 0 && errno == EINTR) continue;
    }
    if (!is_deleted(descriptor)) return file;  // some holders delete the lock as they leave
  }
}

PartialBlob::PartialBlob(std::filesystem::path destination, Blob expected)
    : destination_(std::move(destination)),
      path_(unfinished(destination_)),
      expected_(std::move(expected)),
      file_(open_to_append(path_)),
      hash_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  start_hash();
  const Bytes earlier = kept(destination_);
  std::vector<char> buffer(1_MiB);
  while (size_ < earlier) {
    const ssize_t count = ::pread(::fileno(file_.get()), buffer.data(), buffer.size(), size_);
    if (count <= 0) break;
    EVP_DigestUpdate(hash_.get(), buffer.data(), static_cast<std::size_t>(count));
    size_ += count;
  }
  if (size_ != earlier || size_ > expected_.size) clear();
}

Bytes PartialBlob::kept(const std::filesystem::path& destination) {
  std::error_code missing;
  const auto size = std::filesystem::file_size(unfinished(destination), missing);
  return missing ? 0 : static_cast<Bytes>(size);
}

void PartialBlob::write(Bytes position, std::string_view piece) {
  if (position != size_) clear();
  if (std::ssize(piece) > expected_.size - size_) {
    clear();
    throw Error("the server sent more than the {} bytes that it listed for a file", expected_.size);
  }
  if (std::fwrite(piece.data(), 1, piece.size(), file_.get()) != piece.size()) fail();
  EVP_DigestUpdate(hash_.get(), piece.data(), piece.size());
  size_ += std::ssize(piece);
}

bool PartialBlob::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_DigestFinal_ex(hash_.get(), digest.data(), &length);
  if (fmt::format("{:02x}", fmt::join(std::span(digest).first(length), "")) != expected_.hash) {
    clear();
    return false;
  }
  if (::fsync(::fileno(file_.get())) != 0) fail();
  std::filesystem::rename(path_, destination_);
  return true;
}

void PartialBlob::start_hash() {
  const bool git = expected_.hash.size() == sha1_digits;
  if (!hash_ || EVP_DigestInit_ex(hash_.get(), git ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    throw Error("OpenSSL cannot compute {}", git ? "SHA-1" : "SHA-256");
  }
  const std::string header = fmt::format("blob {}", expected_.size);
  if (git) EVP_DigestUpdate(hash_.get(), header.c_str(), header.size() + 1);
}

void PartialBlob::clear() {
  if (::ftruncate(::fileno(file_.get()), 0) != 0) fail();
  size_ = 0;
  start_hash();
}

void PartialBlob::fail() const {
  const std::string reason = detail::system_message();
  throw Error("cannot write {}: {}; make room, or set HF_HOME to another disk", path_.string(), reason);
}

}  // namespace pi::programs::hub
