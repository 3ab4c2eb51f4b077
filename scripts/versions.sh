# shellcheck shell=bash disable=SC2034
# The outside tools that the tests use, and where they are kept. The other scripts source this file.

kafka_version=4.4.0
older_kafka_versions=(3.7.2 2.8.2)
slf4j_version=1.7.36
golangci_lint_version=2.12.2
uutils_version=0.12.0
minio_version=2025.01.20.14.49.07
rclone_version=1.73.3

cache=${TOPICFS_DEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/topicfs-dev}
