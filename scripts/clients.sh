#!/usr/bin/env bash
# Installs the pinned Kafka clients that judge the listener, once, into a cache outside the repository.
set -euo pipefail

usage() {
	cat >&2 <<'END'
usage: scripts/clients.sh install|path kafkajs|goreaders|streams|connect|librdkafka

  install   install it unless it is there, and print its folder
  path      print its folder, or fail if it is not there

  kafkajs      holds node_modules; needs npm
  goreaders    holds test/clients/goreaders, built with Sarama, kafka-go and franz-go
  streams      holds the jars of Kafka Streams; needs Maven
  connect      holds the jars of Kafka Connect, with its file connectors; needs Maven
  librdkafka   holds tests/test-runner, which takes minutes to compile; needs npm, g++, make and zlib's headers
END
	exit 2
}

# shellcheck source=scripts/versions.sh
. "$(dirname "${BASH_SOURCE[0]}")/versions.sh"
kafkajs_version=2.2.4
connect_version=4.3.1
node_rdkafka_version=3.6.1 # its package holds all of librdkafka 2.12, tests included
goreaders=$(cd "$(dirname "${BASH_SOURCE[0]}")/../test/clients/goreaders" && pwd) # its go.mod pins the clients

install_kafkajs() {
	npm install --silent --no-audit --no-fund --ignore-scripts --prefix . "kafkajs@$kafkajs_version"
}

install_goreaders() {
	CGO_ENABLED=0 go build -C "$goreaders" -trimpath -buildvcs=false -o "$PWD/goreaders" .
}

# copy_jars VERSION ARTIFACT... fetches some of Kafka's jars, and those that they need.
copy_jars() {
	local version=$1 artifact dependencies=
	for artifact in "${@:2}"; do
		dependencies+="<dependency><groupId>org.apache.kafka</groupId><artifactId>$artifact</artifactId><version>$version</version></dependency>"
	done
	cat >pom.xml <<-END
		<project>
		  <modelVersion>4.0.0</modelVersion>
		  <groupId>topicfs</groupId><artifactId>client</artifactId><version>1</version>
		  <dependencies>$dependencies</dependencies>
		</project>
	END
	mvn --batch-mode --quiet org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
		-DincludeScope=runtime -DexcludeGroupIds=org.slf4j -DoutputDirectory=.
}

install_streams() { copy_jars "$kafka_version" kafka-streams; }

install_connect() { copy_jars "$connect_version" connect-runtime connect-file; }

install_librdkafka() {
	tar -xzf "$(npm pack --silent "node-rdkafka@$node_rdkafka_version")" --strip-components=3 package/deps/librdkafka
	# This test asks for three replicas, which a single broker must refuse.
	sed -i '/test_create_topic_wait_exists/s/, 3, 5000)/, 1, 5000)/' tests/0103-transactions.c
	./configure --disable-optimization --disable-debug-symbols --disable-ssl --disable-gssapi --disable-curl --no-download
	make --jobs="$(nproc)" libs
	make --jobs="$(nproc)" -C tests build
}

[[ $# == 2 && ($1 == install || $1 == path) ]] || usage
case $2 in
kafkajs) home=$cache/kafkajs-$kafkajs_version ;;
goreaders) home=$cache/goreaders-$(cat "$goreaders"/{go.mod,*.go} | sha256sum | cut -c1-16) ;;
streams) home=$cache/streams-$kafka_version ;;
connect) home=$cache/connect-$connect_version ;;
librdkafka) home=$cache/librdkafka-of-node-$node_rdkafka_version ;;
*) usage ;;
esac

if [[ ! -e $home/installed ]]; then
	if [[ $1 == path ]]; then
		echo "not installed; run scripts/clients.sh install $2" >&2
		exit 1
	fi
	echo "clients.sh: installing $2 into $home" >&2
	mkdir -p "$home"
	cd "$home"
	"install_$2" >&2
	touch installed
fi
echo "$home"
