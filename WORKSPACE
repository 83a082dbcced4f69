workspace(name = "temper")

load("//third_party:repositories.bzl", "temper_repositories")

temper_repositories()
