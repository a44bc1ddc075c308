"""Starting each kind of cluster, with the same durability."""

import subprocess
from enum import Enum

from .site import Site

NAMESERVER = "127.0.0.1:9876"
KAFKA = "127.0.0.1:9092"
HEAP = ["-Xms2g", "-Xmx2g", "-XX:+UseG1GC"]


class Mode(Enum):
    ASYNC = "async"
    SYNC = "sync"
    # SYNC_FLUSH and SYNC_MASTER, with one slave.
    REPLICATED = "replicated"
    # SYNC_MASTER with one slave, which is promoted when the master dies.
    FAILOVER = "failover"

    @property
    def flush(self) -> str:
        return "SYNC_FLUSH" if self in (Mode.SYNC, Mode.REPLICATED) else "ASYNC_FLUSH"

    @property
    def replicas(self) -> int:
        return 2 if self in (Mode.REPLICATED, Mode.FAILOVER) else 1


def start_apogee(site: Site, mode: Mode) -> None:
    binaries = site.options.binaries
    nameserver = [str(binaries / "apogee-nameserver"), "--data-dir", "data"]
    site.launch("nameserver", [*nameserver, "--max-topics", "20000"], "listening")
    for number in range(mode.replicas):
        command = [str(binaries / "apogee-broker"), "--data-dir", "data", "--id", str(number)]
        command += ["--listen", f"127.0.0.1:{10911 + 10 * number}", "--flush", mode.flush]
        if number == 0 and mode.replicas > 1:
            copies = 1 if mode is Mode.FAILOVER else 2
            command += ["--role", "SYNC_MASTER", "--min-in-sync", str(copies)]
        site.brokers.append(site.launch(f"broker-{number}", command, "ready to serve"))


def _settings(site: Site, name: str, settings: dict[str, object]) -> str:
    path = site.folder(name) / "server.properties"
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return str(path)


def _rocketmq(site: Site, name: str, main: str, settings: dict[str, object]) -> list[str]:
    home = site.folder(name)
    packages = ["java.nio", "sun.nio.ch", "jdk.internal.ref", "jdk.internal.misc"]
    return [
        "java",
        *(HEAP if main.startswith("broker") else ["-Xmx512m"]),
        "-XX:MaxDirectMemorySize=8g",
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in packages),
        f"-Duser.home={home}",
        f"-Drocketmq.home.dir={home}",
        *["-cp", f"{site.options.java}/jars/server/*", f"org.apache.rocketmq.{main}"],
        *["-c", _settings(site, name, {"bindAddress": "127.0.0.1", **settings})],
    ]


def start_rocketmq(site: Site, mode: Mode) -> None:
    nameserver: dict[str, object] = {"listenPort": 9876}
    broker: dict[str, object] = {
        "brokerName": "broker-a",
        "brokerIP1": "127.0.0.1",
        "brokerIP2": "127.0.0.1",
        "namesrvAddr": NAMESERVER,
        "flushDiskType": mode.flush,
        # No refusals for being busy or for a disk that others have filled, and large pulls.
        "brokerFastFailureEnable": "false",
        "osPageCacheBusyTimeOutMills": 30_000,
        "diskMaxUsedSpaceRatio": 95,
        "maxTransferCountOnMessageInMemory": 1024,
        "maxTransferBytesOnMessageInMemory": 4 << 20,
        "maxTransferCountOnMessageInDisk": 1024,
        "maxTransferBytesOnMessageInDisk": 4 << 20,
    }
    if mode is Mode.FAILOVER:
        nameserver |= {
            "enableControllerInNamesrv": "true",
            "controllerDLegerGroup": "controllers",
            "controllerDLegerPeers": "n0-127.0.0.1:9877",
            "controllerDLegerSelfId": "n0",
        }
        broker |= {
            "enableControllerMode": "true",
            "controllerAddr": "127.0.0.1:9877",
            "allAckInSyncStateSet": "true",
        }
    command = _rocketmq(site, "nameserver", "namesrv.NamesrvStartup", nameserver)
    site.launch("nameserver", command, "boot success")
    for number in range(mode.replicas):
        own = broker | {"listenPort": 10911 + 10 * number, "haListenPort": 10912 + 10 * number}
        if mode is Mode.REPLICATED:
            own |= {"brokerId": number, "brokerRole": "SLAVE" if number else "SYNC_MASTER"}
            own |= {"totalReplicas": 2, "inSyncReplicas": 2}
        command = _rocketmq(site, f"broker-{number}", "broker.BrokerStartup", own)
        site.brokers.append(site.launch(f"broker-{number}", command, "boot success"))


def start_kafka(site: Site, mode: Mode) -> None:
    settings: dict[str, object] = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": "1@127.0.0.1:9093",
        "listeners": f"PLAINTEXT://{KAFKA},CONTROLLER://127.0.0.1:9093",
        "controller.listener.names": "CONTROLLER",
        "log.dirs": site.folder("broker") / "data",
        "num.partitions": 8,
        "socket.send.buffer.bytes": 1 << 20,
        "socket.receive.buffer.bytes": 1 << 20,
    }
    if mode is Mode.SYNC:
        settings["log.flush.interval.messages"] = 1
    path = _settings(site, "broker", settings)
    java = ["java", "-cp", f"{site.options.java}/jars/kafka/*"]
    prepare = ["kafka.tools.StorageTool", "format", "-t", "c2lkZS1ieS1zaWRlLWtmaw", "-c", path]
    subprocess.run([*java, *prepare], check=True, capture_output=True)
    # It has no logger here, and its client waits for it.
    command = [*java, *HEAP, "-XX:MaxGCPauseMillis=20", "kafka.Kafka", path]
    site.brokers.append(site.launch("broker", command, ""))


START = {"apogee": start_apogee, "rocketmq": start_rocketmq, "kafka": start_kafka}
