#include "base/hash.h"

#include <array>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"
#include "openssl/evp.h"

namespace temper {

Hasher::Hasher(Algorithm algorithm)
    : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  const EVP_MD* digest =
      algorithm == Algorithm::kSha1 ? EVP_sha1() : EVP_sha256();
  CHECK(EVP_DigestInit_ex(context_.get(), digest, nullptr));
}

void Hasher::Add(std::string_view bytes) {
  CHECK(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
}

std::string Hasher::HexDigest() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  CHECK(EVP_DigestFinal_ex(context_.get(), digest.data(), &size));
  return absl::BytesToHexString(
      {reinterpret_cast<const char*>(digest.data()), size});
}

std::string Sha256(std::string_view bytes) {
  Hasher hasher;
  hasher.Add(bytes);
  return hasher.HexDigest();
}

}  // namespace temper
