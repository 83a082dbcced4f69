// Keeps the reading of a model's folder inside it. The folder may come from a
// stranger, and an export copies some of its files, so a link could carry off
// any file of the user's.

#ifndef TEMPER_IO_LINKS_H_
#define TEMPER_IO_LINKS_H_

#include <filesystem>
#include <string>
#include <vector>

#include "base/status.h"

namespace temper::io {

// Refuses if one of `files`, which are relative to `folder`, is a pipe or a
// device, or leads outside `folder`. Absent files pass, and `folder` may itself
// be a link. A snapshot in Hugging Face's cache may lead to that cache's blobs.
// TEMPER_FOLLOW_LINKS=1 lets all links pass.
absl::Status CheckLinks(const std::filesystem::path& folder,
                        const std::vector<std::string>& files);

}  // namespace temper::io

#endif  // TEMPER_IO_LINKS_H_
