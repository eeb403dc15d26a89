workspace(name = "plait")

load("//third_party:repositories.bzl", "plait_repositories")
load("//third_party:stand_ins.bzl", "stand_in_repositories")

stand_in_repositories()

plait_repositories()
