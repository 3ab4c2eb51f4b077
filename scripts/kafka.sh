#!/usr/bin/env bash
# Runs real Apache Kafka for the tests and the benchmark. topicfs itself never needs Java.
set -euo pipefail

usage() {
	cat >&2 <<'END'
usage: scripts/kafka.sh [--version VERSION] COMMAND

  fetch                       resolve Kafka with Maven into a cache outside the repository
  classpath                   print its class path
  tool CLASS [ARG...]         run one of Kafka's tools, by full or simple name (DumpLogSegments)
  start DIR [OPTION...]       make a cluster on loopback in DIR, and print its address
      --brokers N             how many brokers, numbered from 1 (default 1)
      --listener NAME:PROTO   one more listener, such as SECURE:SASL_SSL
      --scram USER:PASSWORD   a user for SCRAM-SHA-256 and SCRAM-SHA-512
      --tiered                tiered storage, in DIR/remote (Kafka 3.6 to 3.9)
      KEY=VALUE               a broker property
  address DIR [LISTENER]      print HOST:PORT[,HOST:PORT...]
  stop DIR [BROKER...]        shut brokers down cleanly (default all)
  kill DIR [BROKER...]        kill -9 them
  restart DIR [BROKER...]     start them again on their data and ports

VERSION is a whole one, such as 3.6.2, or the start of one in scripts/versions.sh, such as 2.8. A cluster keeps
the version that it was started with. It uses KRaft, or before Kafka 3 a ZooKeeper, which counts as broker 0.

Broker N has DIR/N/server.properties, DIR/N/data and DIR/N/log.

  KAFKA_JVM_FLAGS     replaces the default flags, which favour a quick start over peak speed
  KAFKA_OWNER_PID     brokers are killed when this process ends
  TOPICFS_DEV_CACHE   the cache (default ~/.cache/topicfs-dev)
END
	exit 2
}

# shellcheck source=scripts/versions.sh
. "$(dirname "${BASH_SOURCE[0]}")/versions.sh"
patience_seconds=180
session_seconds=6 # after which a silent broker counts as dead
read -ra jvm_flags <<<"${KAFKA_JVM_FLAGS:--Xms128m -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData}"

die() {
	echo "kafka.sh: $*" >&2
	exit 1
}

choose_version() {
	local known
	version=$1
	for known in "$kafka_version" "${older_kafka_versions[@]}"; do
		[[ $known != "$1".* ]] || version=$known
	done
	[[ $version =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]] || die "$1 is not a version such as $kafka_version"
	major=${version%%.*}
	home=$cache/kafka-$version
	classpath="$home/lib/*"
}

# Takes a group, an artifact, a version and perhaps a classifier.
dependency() {
	echo "<dependency><groupId>$1</groupId><artifactId>$2</artifactId><version>$3</version><classifier>${4-}</classifier></dependency>"
}

# Kafka's only plugin for tiered storage, which keeps segments in a folder, ships among its tests.
tiered_storage_dependencies() {
	case $version in
	3.[6-9].*)
		dependency org.apache.kafka kafka-storage "$version" test
		dependency org.apache.kafka kafka-clients "$version" test
		dependency org.apache.kafka kafka-clients "$version"
		;;
	esac
}

# The lib folder appears by a rename, so it is complete whenever it exists. Older versions bring
# bindings for log4j, which would take the place of the simple logger.
fetch() (
	command -v java >/dev/null || die "Java 17 or later is missing (Debian: apt install default-jdk-headless)"
	[[ ! -d $home/lib ]] || return 0
	command -v mvn >/dev/null || die "Maven is missing (Debian: apt install maven)"
	mkdir -p "$home"
	cd "$home"
	exec 9>lock
	flock 9
	[[ ! -d lib ]] || return 0

	echo "kafka.sh: fetching Kafka $version into $home" >&2
	cat >pom.xml <<-END
		<project>
		<modelVersion>4.0.0</modelVersion>
		<groupId>topicfs</groupId><artifactId>kafka</artifactId><version>1</version>
		<dependencies>
		$(dependency org.apache.kafka kafka_2.13 "$version")
		$(dependency org.apache.kafka kafka-tools "$version")
		$(tiered_storage_dependencies)
		$(dependency org.slf4j slf4j-simple "$slf4j_version")
		</dependencies>
		</project>
	END
	rm -rf partial
	mvn --batch-mode --quiet org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
		-DincludeScope=runtime -DexcludeArtifactIds=slf4j-log4j12,slf4j-reload4j -DoutputDirectory=partial >&2
	mv partial lib
)

full_class_name() {
	case $1 in
	*.*) echo "$1" ;;
	StorageTool) echo "kafka.tools.$1" ;;
	ConsoleConsumer) echo "org.apache.kafka.tools.consumer.$1" ;;
	ConsumerGroupCommand) echo "org.apache.kafka.tools.consumer.group.$1" ;;
	ReassignPartitionsCommand) echo "org.apache.kafka.tools.reassign.$1" ;;
	*) echo "org.apache.kafka.tools.$1" ;;
	esac
}

exec_tool() {
	exec java "${jvm_flags[@]}" -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -cp "$classpath" \
		"$(full_class_name "$1")" "${@:2}"
}

# Adds "BROKER LISTENER PORT" to DIR/ports. The range lies below the kernel's ephemeral ports,
# so that no outgoing connection takes the port while its broker is down.
reserve_port() {
	local port
	while :; do
		port=$((10000 + RANDOM % 22000))
		grep -qs ":$(printf %04X "$port") " /proc/net/tcp /proc/net/tcp6 || grep -q " $port\$" "$dir/ports" || break
	done
	echo "$1 $2 $port" >>"$dir/ports"
}

joined() { paste -sd,; }

address() {
	awk -v name="$1" '$2 == name { print "127.0.0.1:" $3 }' "$dir/ports" | joined | grep . || die "no listener is named $1"
}

# Prints the properties of broker $1 of $2; the other arguments are its listeners, as NAME:PROTOCOL.
broker_properties() {
	local id=$1 replicas=$(($2 < 3 ? $2 : 3)) listeners
	listeners=$(awk -v id="$id" '$1 == id { print $2 "://127.0.0.1:" $3 }' "$dir/ports")
	if ((major < 3)); then
		cat <<-END
			broker.id=$id
			zookeeper.connect=$(address ZOOKEEPER)
			zookeeper.session.timeout.ms=$((session_seconds * 1000))
			zookeeper.connection.timeout.ms=$((patience_seconds * 1000))
		END
	else
		cat <<-END
			process.roles=broker,controller
			node.id=$id
			controller.listener.names=CONTROLLER
			controller.quorum.voters=$(awk '$2 == "CONTROLLER" { print $1 "@127.0.0.1:" $3 }' "$dir/ports" | joined)
			broker.heartbeat.interval.ms=500
			broker.session.timeout.ms=$((session_seconds * 1000))
		END
	fi
	cat <<-END
		log.dirs=$dir/$id/data
		listeners=$(joined <<<"$listeners")
		advertised.listeners=$(grep -v '^CONTROLLER:' <<<"$listeners" | joined)
		listener.security.protocol.map=$(printf '%s\n' "${@:3}" | joined)
		inter.broker.listener.name=PLAINTEXT
		auto.create.topics.enable=false
		group.initial.rebalance.delay.ms=0
		offsets.topic.num.partitions=1
		offsets.topic.replication.factor=$replicas
		transaction.state.log.num.partitions=1
		transaction.state.log.replication.factor=$replicas
		transaction.state.log.min.isr=1
		log.cleaner.dedupe.buffer.size=16777216
	END
}

tiered_storage_properties() {
	cat <<-END
		remote.log.storage.system.enable=true
		remote.log.storage.manager.class.name=org.apache.kafka.server.log.remote.storage.LocalTieredStorage
		remote.log.metadata.manager.listener.name=PLAINTEXT
		remote.log.manager.task.interval.ms=500
		rsm.config.dir=$dir/remote
		rlmm.config.remote.log.metadata.topic.num.partitions=1
		rlmm.config.remote.log.metadata.topic.replication.factor=1
		log.retention.check.interval.ms=500
	END
}

start_zookeeper() {
	reserve_port 0 ZOOKEEPER
	mkdir -p "$dir/0"
	cat >"$dir/0/server.properties" <<-END
		dataDir=$dir/0/data
		clientPortAddress=127.0.0.1
		clientPort=$(address ZOOKEEPER | cut -d: -f2)
		admin.enableServer=false
		forceSync=no
		tickTime=500
	END
	launch 0
}

# The command line is checked too, since a dead broker's id may have gone to another process.
is_running() {
	[[ -s $dir/$1/pid ]] && grep -qsF "$dir/$1/server.properties" "/proc/$(<"$dir/$1/pid")/cmdline"
}

# Runs one broker, and stays as its parent to reap it and to end it with its owner.
supervise() {
	local pid main=kafka.Kafka
	(($1)) || main=org.apache.zookeeper.server.ZooKeeperServerMain
	java "${jvm_flags[@]}" -Dorg.slf4j.simpleLogger.showDateTime=true -Dzookeeper.jmx.log4j.disable=true -cp "$classpath" \
		"$main" "$dir/$1/server.properties" &
	pid=$!
	echo "$pid" >"$dir/$1/pid"
	while kill -0 "$pid" 2>/dev/null; do
		[[ -d /proc/${KAFKA_OWNER_PID:-self} ]] || kill -KILL "$pid"
		sleep 1
	done
}

launch() {
	local id deadline=$((SECONDS + patience_seconds))
	local -A supervisor
	for id; do
		: >"$dir/$id/log"
		supervise "$id" </dev/null >>"$dir/$id/log" 2>&1 &
		supervisor[$id]=$!
	done
	for id; do
		until grep -Eq 'Kafka Server started|KafkaServer id=[0-9]+\] started|binding to port' "$dir/$id/log"; do
			if ! kill -0 "${supervisor[$id]}" 2>/dev/null || ((SECONDS > deadline)); then
				end_brokers KILL "$@"
				tail -n 30 "$dir/$id/log" >&2
				die "broker $id did not start; its log is $dir/$id/log"
			fi
			sleep 0.05
		done
	done
}

end_brokers() {
	local signal=$1 id deadline=$((SECONDS + patience_seconds))
	shift
	if [[ $1 == 0 && $# -gt 1 ]]; then # A broker needs ZooKeeper in order to shut down.
		end_brokers "$signal" "${@:2}"
		set -- 0
	fi
	for id; do
		if is_running "$id"; then kill "-$signal" "$(<"$dir/$id/pid")"; fi
	done
	for id; do
		while is_running "$id"; do
			((SECONDS <= deadline)) || die "broker $id did not end; its log is $dir/$id/log"
			sleep 0.05
		done
	done
}

start() {
	local count=1 id listener mechanism cluster_id
	local listeners=(PLAINTEXT:PLAINTEXT) properties=() users=()
	((major < 3)) || listeners+=(CONTROLLER:PLAINTEXT)
	while (($#)); do
		case $1 in
		--brokers) count=${2-} && shift ;;
		--listener) listeners+=("${2-}") && shift ;;
		--scram)
			[[ ${2-} == *:* ]] || usage
			((major >= 3)) || die "--scram needs KRaft, and so Kafka 3"
			for mechanism in SCRAM-SHA-256 SCRAM-SHA-512; do
				users+=(--add-scram "$mechanism=[name=${2%%:*},password=${2#*:}]")
			done
			shift
			;;
		--tiered)
			[[ $(tiered_storage_dependencies) ]] || die "--tiered needs Kafka 3.6 to 3.9"
			properties+=("$(tiered_storage_properties)")
			;;
		[a-z]*=*) properties+=("$1") ;;
		*) usage ;;
		esac
		shift || usage
	done
	[[ $count == [1-9] ]] || usage
	[[ ! -e $dir/ports ]] || die "$dir already holds a cluster; use restart"

	mkdir -p "$dir"
	: >"$dir/ports"
	echo "$version" >"$dir/version"
	((major >= 3)) || start_zookeeper
	for id in $(seq "$count"); do
		for listener in "${listeners[@]}"; do reserve_port "$id" "${listener%%:*}"; done
	done
	cluster_id=$(head -c 16 /dev/urandom | base64 | tr '+/' 'AB' | tr -d =)
	for id in $(seq "$count"); do
		mkdir -p "$dir/$id"
		{
			broker_properties "$id" "$count" "${listeners[@]}"
			printf '%s\n' "${properties[@]}"
		} >"$dir/$id/server.properties"
		((major >= 3)) || continue
		(exec_tool StorageTool format --cluster-id "$cluster_id" --config "$dir/$id/server.properties" "${users[@]}") \
			>"$dir/$id/log" 2>&1 || die "cannot format broker $id: $(<"$dir/$id/log")"
	done
	# shellcheck disable=SC2046
	launch $(seq "$count")
	address PLAINTEXT
}

restart() {
	end_brokers TERM "$@"
	if (($1 == 0)); then
		launch 0
		shift
	fi
	# A broker that was killed cannot register again until ZooKeeper has ended its session.
	((major >= 3)) || sleep $((session_seconds + 1))
	launch "$@"
}

# Sets brokers to the given ones, or to all.
choose_brokers() {
	local id
	[[ -e $dir/ports ]] || die "$dir holds no cluster"
	choose_version "$(<"$dir/version")"
	brokers=("$@")
	(($#)) || mapfile -t brokers < <(cut -d' ' -f1 "$dir/ports" | uniq)
	for id in "${brokers[@]}"; do
		[[ -e $dir/$id/server.properties ]] || die "$dir has no broker $id"
	done
}

if [[ ${1-} == --version ]]; then
	(($# >= 2)) || usage
	choose_version "$2"
	shift 2
else
	choose_version "$kafka_version"
fi

case ${1-} in
fetch) fetch ;;
classpath)
	fetch
	echo "$classpath"
	;;
tool)
	(($# >= 2)) || usage
	fetch
	exec_tool "${@:2}"
	;;
start | address | stop | kill | restart)
	(($# >= 2)) || usage
	dir=$(realpath -m "$2")
	case $1 in
	start)
		fetch
		start "${@:3}"
		;;
	address) address "${3:-PLAINTEXT}" ;;
	stop)
		choose_brokers "${@:3}"
		end_brokers TERM "${brokers[@]}"
		;;
	kill)
		choose_brokers "${@:3}"
		end_brokers KILL "${brokers[@]}"
		;;
	restart)
		choose_brokers "${@:3}"
		restart "${brokers[@]}"
		;;
	esac
	;;
*) usage ;;
esac
