workspace(name = "plait")

load("//third_party:repositories.bzl", "plait_repositories")

plait_repositories()
